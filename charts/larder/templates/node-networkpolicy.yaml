{{- $peers := include "larder.peers" . | fromJson -}}
{{- if and $peers.enabled $peers.networkPolicy -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "larder.fullname" . }}-node
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
    app.kubernetes.io/component: node
spec:
  podSelector:
    matchLabels:
      {{- include "larder.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: node
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "larder.selectorLabels" . | nindent 14 }}
              app.kubernetes.io/component: node
      ports:
        - {protocol: TCP, port: {{ int $peers.port }}}
    # Metrics and probes, from anywhere.
    - ports:
        - {protocol: TCP, port: 9090}
{{- end }}
