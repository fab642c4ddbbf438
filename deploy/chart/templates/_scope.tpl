{{/*
The scope, as JSON:
  entries     manager.watchNamespace, split at commas and trimmed
  namespaces  the entries, if they are plain names and there is no selector; empty means cluster-wide rights
*/}}
{{- define "tenantry.scope" -}}
{{- $given := .Values.manager.watchNamespace | default list -}}
{{- $text := kindIs "slice" $given | ternary (join "," $given) (toString $given) -}}
{{- $entries := list -}}
{{- range regexSplit "[,\n]" $text -1 -}}
{{- if trim . -}}
{{- $entries = append $entries (trim .) -}}
{{- end -}}
{{- end -}}
{{- if and $given (not $entries) -}}
{{- fail (printf "manager.watchNamespace is %q, which names no namespace: name one, or leave it unset to watch all" $text) -}}
{{- end -}}
{{- if contains "{" $text -}}
{{- /* "{a,b},{a,c}" and "team{,-dev}" must reach the watcher whole. */ -}}
{{- $entries = list (regexReplaceAll "\\s*[,\n]\\s*" (trim $text) ",") -}}
{{- end -}}
{{- $explicit := not (or (regexMatch "[*?!{}[]" $text) .Values.watcher.namespaceSelector) -}}
{{- dict "entries" (uniq $entries) "namespaces" (ternary (uniq $entries) list $explicit) | toJson -}}
{{- end -}}

{{/*
The watcher Deployments, as a JSON array:
  part        the end of its objects' names, and its NATS user
  entries     its --watch-namespace
  namespaces  where it has a Role; empty means a ClusterRole
  own         its namespace, if each namespace has a watcher of its own
*/}}
{{- define "tenantry.watchers" -}}
{{- $scope := include "tenantry.scope" . | fromJson -}}
{{- $watchers := list -}}
{{- if and $scope.namespaces (not .Values.watcher.packed) -}}
{{- range $scope.namespaces -}}
{{- $watchers = append $watchers (dict "part" (printf "watcher-%s" .) "entries" (list .) "namespaces" (list .) "own" .) -}}
{{- end -}}
{{- else -}}
{{- $watchers = list (dict "part" "watcher" "entries" $scope.entries "namespaces" $scope.namespaces) -}}
{{- end -}}
{{- toJson $watchers -}}
{{- end -}}

{{- define "tenantry.protectedNamespaces" -}}
{{- append .Values.tenancy.protectedNamespaces .Release.Namespace | uniq | join "," -}}
{{- end -}}

{{/* The protected namespaces as one regular expression. The schema allows no special character but "*" and "?". */}}
{{- define "tenantry.protectedPattern" -}}
^({{ include "tenantry.protectedNamespaces" . | replace "," "|" | replace "*" ".*" | replace "?" "." }})$
{{- end -}}
