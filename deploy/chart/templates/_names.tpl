{{/* (list name limit): the name if it fits, else its start and a hash, so long names stay distinct. */}}
{{- define "tenantry.fit" -}}
{{- $name := index . 0 -}}
{{- $limit := index . 1 -}}
{{- if le (len $name) $limit -}}
{{- $name -}}
{{- else -}}
{{- printf "%s-%s" (trunc (int (sub $limit 9)) $name | trimSuffix "-") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- end -}}

{{/* Always hashed: the release "a-b" in "c" and the release "a" in "b-c" must differ. */}}
{{- define "tenantry.installation" -}}
{{- $words := printf "%s-%s" .Release.Name .Release.Namespace | replace "." "-" | trunc 31 | trimSuffix "-" -}}
{{- $hash := printf "%s/%s" .Release.Namespace .Release.Name | sha256sum | trunc 8 -}}
{{- .Values.installation | default (printf "%s-%s" $words $hash) -}}
{{- end -}}

{{/* (list root part): the name of an object in the release's namespace. */}}
{{- define "tenantry.name" -}}
{{- $release := (index . 0).Release.Name -}}
{{- $prefix := ternary $release (printf "tenantry-%s" $release) (eq $release "tenantry") -}}
{{- if contains "." $release -}}
{{- $prefix = printf "%s-%s" (replace "." "-" $prefix) (sha256sum $release | trunc 8) -}}
{{- end -}}
{{- include "tenantry.fit" (list (printf "%s-%s" $prefix (index . 1)) 63) -}}
{{- end -}}

{{/* (list root part): the name of a role or binding. It holds the installation, as releases may share a namespace. */}}
{{- define "tenantry.rbacName" -}}
tenantry:{{ include "tenantry.installation" (index . 0) }}:{{ index . 1 }}
{{- end -}}

{{/* (list root component): the labels that select a component's pods. A workload's selector is immutable. */}}
{{- define "tenantry.selector" -}}
app.kubernetes.io/name: tenantry
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end -}}

{{/* A version as a label value or an image tag. Flux adds "+" and a commit or a digest to the chart's. */}}
{{- define "tenantry.version" -}}
{{- regexReplaceAll "[^-A-Za-z0-9_.]" . "_" | trunc 63 | trimAll "-_." -}}
{{- end -}}

{{/*
(list root component). Never add tenantry.dev/installation here: a worker takes a Role or RoleBinding
with that label for a grant, and would revoke the chart's own.
*/}}
{{- define "tenantry.labels" -}}
{{- $root := index . 0 -}}
{{ include "tenantry.selector" . }}
app.kubernetes.io/version: {{ include "tenantry.version" $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ include "tenantry.version" (printf "%s-%s" $root.Chart.Name $root.Chart.Version) }}
{{- end -}}

{{/* (list root part component): metadata of an object in the release's namespace. */}}
{{- define "tenantry.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "tenantry.name" (list $root (index . 1)) }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "tenantry.labels" (list $root (index . 2)) | nindent 2 }}
{{- end -}}

{{/* Annotations that keep an object through a prune or an uninstall by Helm, Argo CD or Flux. */}}
{{- define "tenantry.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end -}}

{{/* A size such as 4Gi, in bytes. */}}
{{- define "tenantry.bytes" -}}
{{- $units := dict "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- mul (regexFind "^[0-9]+" . | atoi) (get $units (regexFind "[MGT]i$" .)) -}}
{{- end -}}
