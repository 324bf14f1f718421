apiVersion: v1
kind: ConfigMap
metadata:
  name: artifact-repositories
  annotations:
    workflows.argoproj.io/default-artifact-repository: minio
data:
  minio: |
    s3:
      endpoint: sugarflow-minio:9000
      bucket: artifacts
      insecure: true
      accessKeySecret: {name: sugarflow-artifacts, key: accesskey}
      secretKeySecret: {name: sugarflow-artifacts, key: secretkey}
