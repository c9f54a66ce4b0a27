# The test cluster's S3 store: http://minio.minio.svc:9000 for pods, port 30900 of a node for the host.
apiVersion: v1
kind: Namespace
metadata: {name: minio}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: minio, namespace: minio}
spec:
  selector:
    matchLabels: {app: minio}
  template:
    metadata:
      labels: {app: minio}
    spec:
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      enableServiceLinks: false
      containers:
        - name: minio
          image: localhost/larder-minio:e2e
          imagePullPolicy: Never
          command: [minio, server, /data, --quiet]
          env:
            - {name: HOME, value: /}
            - {name: MINIO_ROOT_USER, value: larder}
            - {name: MINIO_ROOT_PASSWORD, value: larder-e2e-only}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_SCANNER_SPEED, value: slowest}
          startupProbe:
            httpGet: {path: /minio/health/cluster, port: 9000}
            periodSeconds: 1
            failureThreshold: 300
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: minio, namespace: minio}
spec:
  type: NodePort
  selector: {app: minio}
  ports: [{port: 9000, nodePort: 30900}]
