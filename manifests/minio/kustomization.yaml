# An artifact repository for trials. Its files last as long as its pod. It has no default password:
#   kubectl create secret generic -n NAMESPACE sugarflow-artifacts \
#     --from-literal accesskey=sugarflow --from-literal secretkey="$(openssl rand -hex 16)"
#   kubectl apply -n NAMESPACE -k manifests/minio
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - minio.yaml
  - repository.yaml
