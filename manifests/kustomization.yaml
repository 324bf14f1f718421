# What a namespace needs to run sugarflow workflows: kubectl apply -n NAMESPACE -k manifests
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pods.yaml
  - submitter.yaml
