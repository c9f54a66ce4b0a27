{{- /* Whoever may edit a namespace can read its Secrets already, so a Dataset gives them nothing new.
A Region is the administrator's: it can name any Secret, and its status names every namespace's Datasets. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "larder.fullname" . }}-edit
  labels:
    {{- include "larder.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # Not the status: the operator trusts the snapshot ids in it.
  - apiGroups: [larder.dev]
    resources: [datasets, datasetcaches]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "larder.fullname" . }}-view
  labels:
    {{- include "larder.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [larder.dev]
    resources: [datasets, datasetcaches]
    verbs: [get, list, watch]
