# For people who submit workflows:
#   kubectl create rolebinding -n NAMESPACE alice-submits --role sugarflow-submitter --user alice
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sugarflow-submitter
rules:
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [create, get, list, watch, update, patch, delete]

  # `sugarflow deploy` and `sugarflow submit --from`.
  - apiGroups: [argoproj.io]
    resources: [workflowtemplates, cronworkflows, workfloweventbindings]
    verbs: [create, get, update, patch]

  # Logs, and the reason why a pod does not start. Argo Server watches where a direct client lists.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]

  # Checking before a run that what it names exists.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, serviceaccounts]
    verbs: [get]

  # The artifact repository. If yours keeps its credentials in another Secret, name that one.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [artifact-repositories]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sugarflow-artifacts]
    verbs: [get]

  # Only for a store inside the cluster. If yours is not the one in minio/, name its pods.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/portforward]
    resourceNames: [sugarflow-minio-0]
    verbs: [get, create]
