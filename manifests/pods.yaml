# A workflow's pods report their results to the controller, and need nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sugarflow
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sugarflow-pods
rules:
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sugarflow-pods
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sugarflow-pods
subjects:
  - kind: ServiceAccount
    name: sugarflow
  # Workflows that name no service account run as this one. Remove it if all of yours name "sugarflow".
  - kind: ServiceAccount
    name: default
