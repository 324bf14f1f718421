# A workflow's pods report their results to the controller.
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
  # Only for workflows with delete_artifacts=.
  - apiGroups: [argoproj.io]
    resources: [workflowartifactgctasks]
    verbs: [list, watch]
  - apiGroups: [argoproj.io]
    resources: [workflowartifactgctasks/status]
    verbs: [patch]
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
