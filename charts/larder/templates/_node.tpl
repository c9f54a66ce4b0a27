{{/* node.resources, with the memory tier added to the memory request and limit. */}}
{{- define "larder.daemonResources" -}}
{{- $tier := include "larder.bytes" (list "node.memorySize" .Values.node.memorySize) -}}
{{- $resources := deepCopy (.Values.node.resources | default dict) -}}
{{- $totals := dict -}}
{{- range $kind, $quantities := $resources -}}
{{- if $quantities.memory -}}
{{- $own := include "larder.bytes" (list (printf "node.resources.%s.memory" $kind) $quantities.memory) -}}
{{- $mebibytes := div (add $own $tier 1048575) 1048576 -}}
{{- $_ := set $totals $kind $mebibytes -}}
{{- $_ := set $quantities "memory" (printf "%dMi" $mebibytes) -}}
{{- end -}}
{{- end -}}
{{- if and $totals.requests $totals.limits (gt $totals.requests $totals.limits) -}}
{{- fail "node.resources.requests.memory is above node.resources.limits.memory. Raise the limit." -}}
{{- end -}}
{{- toYaml $resources -}}
{{- end -}}

{{/* "true" if one of two paths is the other or holds it. */}}
{{- define "larder.overlap" -}}
{{- $a := printf "%s/" (clean (index . 0) | trimSuffix "/") -}}
{{- $b := printf "%s/" (clean (index . 1) | trimSuffix "/") -}}
{{- if or (hasPrefix $a $b) (hasPrefix $b $a) }}true{{ end -}}
{{- end -}}

{{/*
Fails on folders that overlap. A volume inside a Bidirectional one would be mounted on the node again
at each restart, and a source that holds the cache or the pods' volumes would show them to its users.
*/}}
{{- define "larder.checkPaths" -}}
{{- $node := .Values.node -}}
{{- range list "pods" "plugins" "plugins_registry" -}}
{{- if include "larder.overlap" (list $node.cacheDir (printf "%s/%s" $node.kubeletDir .)) -}}
{{- fail (printf "node.cacheDir: %q overlaps the kubelet's folder %q. Give Larder a folder of its own." $node.cacheDir .) -}}
{{- end -}}
{{- end -}}
{{- range $source := .Values.access.hostPaths -}}
{{- range $name := list "cacheDir" "kubeletDir" -}}
{{- if include "larder.overlap" (list $source.path (get $node $name)) -}}
{{- fail (printf "access.hostPaths: %q overlaps node.%s, which holds the data of all namespaces. Name a folder apart from it." $source.path $name) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* The part of a pod's spec that puts a keeper wherever a daemon is. */}}
{{- define "larder.onEachNode" -}}
{{- $node := .Values.node -}}
nodeSelector:
  {{- merge (dict) ($node.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- with $node.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $node.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}
