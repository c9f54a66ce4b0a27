{{- $fullname := include "larder.fullname" . -}}
{{- $name := printf "%s-operator" $fullname -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
  {{- with .Values.operator.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
rules:
  # patch: the finalizer of a ReadWrite Dataset that is in use.
  - apiGroups: [larder.dev]
    resources: [datasets]
    verbs: [get, list, watch, patch]
  - apiGroups: [larder.dev]
    resources: [datasets/status]
    verbs: [update]
  # The gate makes a DatasetCache for a pod that has none, and patches and deletes only those.
  - apiGroups: [larder.dev]
    resources: [datasetcaches]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [larder.dev]
    resources: [regions]
    verbs: [get, list, watch]
  # To apply the value `region`.
  - apiGroups: [larder.dev]
    resources: [regions]
    resourceNames: [default]
    verbs: [create, patch]
  - apiGroups: [larder.dev]
    resources: [datasetcaches/status, regions/status]
    verbs: [update]
  # Their labels say which Region each is in. get: is a silent node Ready? patch: to keep
  # autoscalers from a node whose data waits for upload.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # It reads only the Secret that a Dataset or a Region names. But this lets it get any Secret of
  # the cluster, and the pods that it lists show their names.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # get: is this pod on the node that asks, and what is a daemon's IP? list: which groups have pods?
  # watch and patch: to find the pods that have the gate larder.dev/warm, and to open it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  # A claim is never changed, and goes with its Dataset.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    resourceNames: [{{ $fullname }}-ca]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $fullname }}-pending-writes]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace }}
