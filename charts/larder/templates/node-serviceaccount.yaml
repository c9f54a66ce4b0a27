# It has no RBAC. Its token only tells the operator which node is calling.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "larder.fullname" . }}-node
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
    app.kubernetes.io/component: node
  {{- with .Values.node.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
