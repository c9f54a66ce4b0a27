{{- $kubelet := clean .Values.node.kubeletDir -}}
{{- $folder := printf "%s/plugins/csi.larder.dev/keeper" $kubelet -}}
{{- /* Under --reuse-values, an earlier chart's values have no keeper. */ -}}
{{- $resources := (.Values.keeper | default dict).resources | default (dict "requests" (dict "cpu" "1m" "memory" "16Mi")) -}}
{{- /* Keepers that run keep their image. With a new one, `helm upgrade --wait` would wait for them in vain. */ -}}
{{- $name := printf "%s-keeper" (include "larder.fullname" .) -}}
{{- $image := include "larder.image" . -}}
{{- $live := lookup "apps/v1" "DaemonSet" .Release.Namespace $name -}}
{{- if dig "status" "numberReady" 0 $live -}}
{{- $image = (first $live.spec.template.spec.containers).image -}}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
    app.kubernetes.io/component: keeper
spec:
  selector:
    matchLabels:
      {{- include "larder.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: keeper
  # It holds the mounts while an upgrade replaces the daemon, so the same upgrade must leave it alone.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        {{- include "larder.selectorLabels" . | nindent 8 }}
        app.kubernetes.io/component: keeper
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- include "larder.onEachNode" . | nindent 6 }}
      # The daemon and the keeper talk only to their own user.
      securityContext:
        runAsUser: 0
        runAsGroup: 0
      containers:
        # No probe: a restart could only lose what it holds.
        - name: keeper
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - keeper
            - {{ printf "--kubelet-dir=%s" $kubelet | quote }}
          resources:
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            # SELinux would otherwise deny it the node's folder and the daemon's descriptors.
            seLinuxOptions: {type: spc_t}
          terminationMessagePolicy: FallbackToLogsOnError
          # This folder alone, so that the pod has a copy of no mount.
          volumeMounts:
            - name: socket
              mountPath: {{ $folder | quote }}
      volumes:
        - name: socket
          hostPath:
            path: {{ $folder | quote }}
            type: DirectoryOrCreate
