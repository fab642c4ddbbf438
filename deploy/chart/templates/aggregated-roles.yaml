{{- if and .Values.rbac.aggregate (not .Values.readOnly) }}
{{- $argocd := ne (include "tenantry.grants" . | fromJson).argocd "off" }}
{{- /* "edit" includes "view", and "admin" includes both. A consent gives access away, so only "admin" may write one. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tenantry.rbacName" (list . "aggregate-to-admin") }}
  labels:
    {{- include "tenantry.labels" (list . "tenant") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [tenantry.dev]
    resources: [consents]
    verbs: [create, update, patch, delete, deletecollection]
  {{- if $argocd }}
  - apiGroups: [argoproj.io]
    resources: [namespacemanagements]
    verbs: [create, update, patch, delete, deletecollection]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tenantry.rbacName" (list . "aggregate-to-view") }}
  labels:
    {{- include "tenantry.labels" (list . "tenant") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [tenantry.dev]
    resources: [consents, managers]
    verbs: [get, list, watch]
  {{- if $argocd }}
  - apiGroups: [argoproj.io]
    resources: [namespacemanagements]
    verbs: [get, list, watch]
  {{- end }}
{{- end }}
