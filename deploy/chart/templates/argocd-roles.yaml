{{- /*
Argo CD's rights in a tenant. Workers bind these roles; the chart does not. An uninstall keeps them,
because it keeps the grants that refer to them. A test compares the rules with those in
reconciler/managers/argocd.py.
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
  {{- if .Values.argocd.webTerminal }}
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create]
  {{- end }}
{{- end }}
{{- end }}
