{{- /*
The operator fills these in. The chart makes them so that the operator needs no right to create
them, and so that they go on uninstall. An upgrade leaves alone the fields that are not named here.
*/ -}}
{{- $fullname := include "larder.fullname" . -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $fullname }}-ca
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
type: Opaque
---
# The keys of ReadWrite Datasets that are being deleted, until their data has been uploaded.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $fullname }}-pending-writes
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
type: Opaque
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $fullname }}-ca
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ $fullname }}-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "larder.labels" . | nindent 4 }}
