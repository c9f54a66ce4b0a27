{{- /* Any replica will do: a follower relays each connection to the leader. */ -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "larder.fullname" . }}-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  selector:
    {{- include "larder.selectorLabels" . | nindent 4 }}
    app.kubernetes.io/component: operator
  ports:
    - name: tls
      port: 7443
      targetPort: tls
