{{- /* A manager with a wildcard role could otherwise extend or widen the consent that it holds. */}}
{{- if and .Values.admissionPolicies.enabled (not .Values.readOnly) .Values.tenancy.managerNamespaces }}
{{ include "tenantry.policy" (list . "manager-consents" (include "tenantry.scope" . | fromJson).namespaces) }}
  matchConstraints:
    resourceRules:
      - apiGroups: [tenantry.dev]
        apiVersions: ["*"]
        resources: [consents]
        operations: [CREATE, UPDATE, DELETE]
      {{- if ne (include "tenantry.grants" . | fromJson).argocd "off" }}
      - apiGroups: [argoproj.io]
        apiVersions: ["*"]
        resources: [namespacemanagements]
        operations: [CREATE, UPDATE, DELETE]
      {{- end }}
  validations:
    - expression: >-
        !{{ toJson .Values.tenancy.managerNamespaces }}.exists(n,
        request.userInfo.username.startsWith('system:serviceaccount:' + n + ':'))
      reason: Forbidden
      message: a ServiceAccount of a manager namespace may not write a consent; the tenant's own administrator must
{{- end }}
