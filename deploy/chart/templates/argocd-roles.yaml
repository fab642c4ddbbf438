{{- /*
Argo CD's rights in a tenant, bound there by workers and nowhere by the chart. Grants outlive an
uninstall, so the roles that they refer to do too.
*/}}
{{- if and (eq .Values.argocd.roleKind "ClusterRole") (not .Values.readOnly) }}
{{- if not .Values.argocd.controllerClusterRole }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tenantry.rbacName" (list . "argocd-controller") }}
  labels:
    {{- include "tenantry.labels" (list . "grant") | nindent 4 }}
  annotations:
    {{- include "tenantry.keep" . | nindent 4 }}
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: ["*"]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
{{- end }}
{{- if not .Values.argocd.serverClusterRole }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tenantry.rbacName" (list . "argocd-server") }}
  labels:
    {{- include "tenantry.labels" (list . "grant") | nindent 4 }}
  annotations:
    {{- include "tenantry.keep" . | nindent 4 }}
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, patch, delete]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [create, get, list, watch, update, patch, delete]
  - apiGroups: [argoproj.io]
    resources: [applications, applicationsets, appprojects]
    verbs: [create, get, list, watch, update, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs, cronjobs/finalizers]
    verbs: [create, update]
{{- end }}
{{- end }}
