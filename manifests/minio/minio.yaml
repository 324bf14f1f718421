apiVersion: v1
kind: Service
metadata:
  name: sugarflow-minio
spec:
  selector:
    app: sugarflow-minio
  ports:
    - name: api
      port: 9000
      targetPort: api
---
# A StatefulSet gives the pod a fixed name, so that submitters may port-forward to it and to no other.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sugarflow-minio
spec:
  serviceName: sugarflow-minio
  selector:
    matchLabels:
      app: sugarflow-minio
  template:
    metadata:
      labels:
        app: sugarflow-minio
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: minio
          image: quay.io/minio/minio:RELEASE.2022-11-17T23-20-09Z
          command: [sh, -c, "mkdir -p /data/store/artifacts && exec minio server --quiet /data/store"]
          env:
            - name: MINIO_ROOT_USER
              valueFrom:
                secretKeyRef: {name: sugarflow-artifacts, key: accesskey}
            - name: MINIO_ROOT_PASSWORD
              valueFrom:
                secretKeyRef: {name: sugarflow-artifacts, key: secretkey}
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: HOME, value: /data}
          ports:
            - {name: api, containerPort: 9000}
          readinessProbe:
            httpGet: {path: /minio/health/ready, port: api}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          emptyDir: {}
