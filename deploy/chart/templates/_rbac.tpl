{{/*
A role and its binding to one of the release's ServiceAccounts.
(dict root name account component rules namespace): with no namespace, both are cluster-wide.
*/}}
{{- define "tenantry.access" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
{{- $name := include "tenantry.rbacName" (list .root .name) -}}
{{- $metadata := dict "name" $name "labels" (include "tenantry.labels" (list .root .component) | fromYaml) -}}
{{- if .namespace -}}
{{- $metadata = include "tenantry.withRbacExtras" (list .root (set $metadata "namespace" .namespace)) | fromYaml -}}
{{- end -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- trim .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tenantry.name" (list .root .account) }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}

{{/* (list root metadata): that of a Role or a RoleBinding, with rbac.labels and rbac.annotations. */}}
{{- define "tenantry.withRbacExtras" -}}
{{- $extra := (index . 0).Values.rbac -}}
{{- /* The Hierarchical Namespace Controller would copy these rights into every child namespace. */ -}}
{{- $annotations := merge (dict "propagate.hnc.x-k8s.io/none" "true") ($extra.annotations | default dict) -}}
{{- merge (index . 1) (dict "labels" ($extra.labels | default dict) "annotations" $annotations) | toYaml -}}
{{- end -}}

{{/* The API group of an apiVersion, quoted. */}}
{{- define "tenantry.group" -}}
{{- contains "/" . | ternary (splitList "/" . | first) "" | quote -}}
{{- end -}}
