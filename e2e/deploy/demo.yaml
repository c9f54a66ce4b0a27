# What `make demo` applies: a Dataset, and a pod that reads it twice.
apiVersion: v1
kind: Namespace
metadata:
  name: demo
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Secret
metadata: {name: minio, namespace: demo}
stringData:
  AWS_ACCESS_KEY_ID: larder
  AWS_SECRET_ACCESS_KEY: larder-e2e-only
---
apiVersion: larder.dev/v1alpha1
kind: Dataset
metadata: {name: sample, namespace: demo}
spec:
  source:
    url: s3://demo/sample
    endpoint: http://minio.minio.svc:9000
    secretRef: {name: minio}
---
apiVersion: v1
kind: Pod
metadata: {name: train, namespace: demo}
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: sample}
  containers:
    - name: train
      image: localhost/larder-shell:e2e
      imagePullPolicy: Never
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts: [{name: data, mountPath: /data}]
      readinessProbe:
        exec: {command: [test, -e, /dev/shm/done]}
        periodSeconds: 1
      command: [sh, -ec]
      args:
        - |
          bytes=$(stat -c %s /data/* | awk '{sum += $1} END {print sum}')
          for epoch in 1 2; do
            read -r start _ < /proc/uptime
            for shard in $(shuf -e /data/*); do dd if="$shard" of=/dev/null bs=1M status=none; done
            read -r end _ < /proc/uptime
            echo "$epoch $bytes $start $end" | awk '{
              mb = $2 / 1e6; s = $4 - $3
              printf "epoch %d: %d MB in %.2f s, %d MB/s\n", $1, mb, s, mb / s
            }'
          done
          touch /dev/shm/done
          exec sleep infinity
