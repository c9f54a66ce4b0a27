{{/*
The values `region` and `storePaths`. Either may be absent: `helm upgrade --reuse-values` keeps the
defaults of the chart that it replaces.
*/}}

{{/* storePaths as a JSON list. Fails on one that overlaps a folder with another job. */}}
{{- define "larder.storePaths" -}}
{{- $taken := dict "node.cacheDir" .Values.node.cacheDir "node.kubeletDir" .Values.node.kubeletDir "the operator's catalog" "/larder-catalog" "the program in Larder's image" "/larder" "the daemon's token" "/var/run/larder" -}}
{{- $paths := list -}}
{{- range $path := .Values.storePaths -}}
{{- if contains ":" $path -}}
{{- fail (printf "storePaths: %q has a colon. Name a folder without one." $path) -}}
{{- end -}}
{{- range $name, $other := $taken -}}
{{- if include "larder.overlap" (list $path $other) -}}
{{- fail (printf "storePaths: %q overlaps %s. Give the store a folder of its own." $path $name) -}}
{{- end -}}
{{- end -}}
{{- range $.Values.access.hostPaths -}}
{{- if include "larder.overlap" (list $path .path) -}}
{{- fail (printf "storePaths: %q overlaps %q of access.hostPaths, but a store holds the data of all namespaces. Name folders that lie apart." $path .path) -}}
{{- end -}}
{{- end -}}
{{- $paths = append $paths (clean $path) | uniq -}}
{{- end -}}
{{- toJson $paths -}}
{{- end -}}

{{- define "larder.storeMounts" -}}
{{- range $index, $path := include "larder.storePaths" . | fromJsonArray }}
- name: store-{{ $index }}
  mountPath: {{ $path | quote }}
  mountPropagation: HostToContainer
{{- end -}}
{{- end -}}

{{/* A node of another Region may lack the folder, and must still start. */}}
{{- define "larder.storeVolumes" -}}
{{- range $index, $path := include "larder.storePaths" . | fromJsonArray }}
- name: store-{{ $index }}
  hostPath:
    path: {{ $path | quote }}
    type: DirectoryOrCreate
{{- end -}}
{{- end -}}

{{/* A size above zero, as text. Takes (list NAME VALUE). */}}
{{- define "larder.quantity" -}}
{{- $bytes := include "larder.bytes" . -}}
{{- if eq $bytes "0" -}}
{{- fail (printf "%s: it cannot be zero. Write a size such as 2Gi or 10Ti." (first .)) -}}
{{- end -}}
{{- ternary (last .) $bytes (kindIs "string" (last .)) -}}
{{- end -}}

{{/* region.store as JSON, checked as the CRD would check it. */}}
{{- define "larder.store" -}}
{{- $store := dict -}}
{{- range $field, $value := .Values.region.store -}}
{{- if $value }}{{ $_ := set $store $field (deepCopy $value) }}{{ end -}}
{{- end -}}
{{- if $store -}}
{{- $url := $store.url | default "" -}}
{{- if not (regexMatch "^((s3|gs|az)://[^/@]+(/|$)|file:///)" $url) -}}
{{- fail "region.store.url: write s3://bucket/prefix, gs://bucket/prefix, az://container/prefix or file:///path. A server's address goes in region.store.endpoint, and credentials in the Secret of region.store.secretRef." -}}
{{- end -}}
{{- if and $store.endpoint (not (regexMatch "^https?://[^/@?][^@?]*$" $store.endpoint)) -}}
{{- fail "region.store.endpoint: write it as in http://minio.storage:9000, with no user, password or query." -}}
{{- end -}}
{{- $capacity := required "region.store.capacity: say how much Larder may keep in the store, such as 10Ti." $store.capacity -}}
{{- $_ := set $store "capacity" (include "larder.quantity" (list "region.store.capacity" $capacity)) -}}
{{- with $store.secretRef -}}
{{- $_ := set . "namespace" (.namespace | default $.Release.Namespace) -}}
{{- end -}}
{{- if hasPrefix "file:" $url -}}
{{- if or $store.endpoint $store.region $store.secretRef -}}
{{- fail "region.store: a file:// store is a folder on the nodes. Remove endpoint, region and secretRef." -}}
{{- end -}}
{{- $folder := trimPrefix "file://" $url | clean -}}
{{- $isCovered := false -}}
{{- range include "larder.storePaths" . | fromJsonArray -}}
{{- $isCovered = or $isCovered (hasPrefix (printf "%s/" .) (printf "%s/" $folder)) -}}
{{- end -}}
{{- if not $isCovered -}}
{{- fail (printf "region.store.url: Larder's pods do not see the folder %q. Add it to storePaths." $folder) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toJson $store -}}
{{- end -}}

{{/*
The fields of the default Region's spec that the values set, as JSON, or nothing if there is to be
none. An empty value is left out, so that the field stays the user's.
*/}}
{{- define "larder.region" -}}
{{- $region := .Values.region | default dict -}}
{{- if dig "create" true $region -}}
{{- $spec := dict -}}
{{- with $region.nodeSelector }}{{ $_ := set $spec "nodeSelector" . }}{{ end -}}
{{- if $region.store -}}
{{- with include "larder.store" . | fromJson }}{{ $_ := set $spec "store" . }}{{ end -}}
{{- end -}}
{{- with $region.eviction -}}
{{- $idle := .expireAfterIdle -}}
{{- if and $idle (not (and (regexMatch "^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$" $idle) (regexMatch "[1-9]" $idle))) -}}
{{- fail (printf "region.eviction.expireAfterIdle: %q is not a duration. Write whole hours, minutes or seconds above zero, such as 720h." $idle) -}}
{{- end -}}
{{- $low := dig "lowWatermarkPercent" 80 . | int -}}
{{- $high := dig "highWatermarkPercent" 90 . | int -}}
{{- if gt $low $high -}}
{{- fail (printf "region.eviction: lowWatermarkPercent is %d, above highWatermarkPercent, which is %d. Lower it." $low $high) -}}
{{- end -}}
{{- with ternary (omit . "expireAfterIdle") . (empty $idle) }}{{ $_ := set $spec "eviction" . }}{{ end -}}
{{- end -}}
{{- $rate := dig "hydrationBytesPerSecond" "" $region -}}
{{- if ne (toString $rate) "" -}}
{{- $_ := set $spec "hydrationBytesPerSecond" (include "larder.quantity" (list "region.hydrationBytesPerSecond" $rate)) -}}
{{- end -}}
{{- toJson $spec -}}
{{- end -}}
{{- end -}}
