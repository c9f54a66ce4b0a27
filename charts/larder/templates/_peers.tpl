{{/* The value `peers` as JSON, with its defaults: --reuse-values from an older chart has none. */}}
{{- define "larder.peers" -}}
{{- $peers := dict "enabled" true "port" 7444 "networkPolicy" true -}}
{{- range $key, $value := .Values.peers -}}
{{- $_ := set $peers $key $value -}}
{{- end -}}
{{- if eq (int $peers.port) 9090 -}}
{{- fail "peers.port: 9090 is the daemon's port for metrics. Choose another, such as 7444." -}}
{{- end -}}
{{- toJson $peers -}}
{{- end -}}
