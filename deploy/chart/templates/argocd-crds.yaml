{{- if .Values.argocd.installCRDs }}
{{- range $path, $_ := .Files.Glob "files/argocd-crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := merge $crd.metadata (dict "annotations" (include "tenantry.keep" $ | fromYaml)) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
