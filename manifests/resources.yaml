# An account for resource(..., service_account="sugarflow-resources"). It is not applied with the others:
#   kubectl apply -n NAMESPACE -f manifests/resources.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sugarflow-resources
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sugarflow-resources
rules:
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
  # To make the run the owner of what it creates.
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get]
  # Replace these two with the kinds that your workflows create.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sugarflow-resources
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sugarflow-resources
subjects:
  - kind: ServiceAccount
    name: sugarflow-resources
