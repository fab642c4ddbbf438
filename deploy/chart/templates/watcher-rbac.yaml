{{- /* (list root namespace): with no namespace, the rules of a cluster-wide watcher. */}}
{{- define "tenantry.watcherRules" }}
{{- $root := index . 0 }}
- apiGroups: [""]
  resources: [namespaces]
  {{- with index . 1 }}
  resourceNames: [{{ quote . }}]
  verbs: [get, watch]
  {{- else }}
  verbs: [get, list, watch]
  {{- end }}
- apiGroups: [tenantry.dev]
  resources: [managers, consents]
  verbs: [get, list, watch]
{{- if ne (include "tenantry.grants" $root | fromJson).argocd "off" }}
- apiGroups: [argoproj.io]
  resources: [argocds, namespacemanagements]
  verbs: [get, list, watch]
{{- end }}
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, watch]
{{- range (include "tenantry.handlers" $root | fromJson).watched }}
- apiGroups: [{{ include "tenantry.group" .apiVersion }}]
  resources: [{{ quote .resource }}]
  verbs: [get, list, watch]
{{- end }}
{{- end }}

{{- range $watcher := include "tenantry.watchers" . | fromJsonArray }}
{{- range .namespaces | default (list "") }}
{{ include "tenantry.access" (dict "root" $ "name" "watcher" "account" $watcher.part "component" "watcher" "namespace" . "rules" (include "tenantry.watcherRules" (list $ .))) }}
{{- end }}
{{- end }}
