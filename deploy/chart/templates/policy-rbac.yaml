{{- if and .Values.admissionPolicies.enabled (not .Values.readOnly) }}
{{- $grants := include "tenantry.grants" . | fromJson }}
{{ include "tenantry.policy" (list . "worker-rbac" list) }}
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [roles, rolebindings]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    {{- include "tenantry.isWorker" . | nindent 4 }}
  variables:
    {{- /* True unless the request deletes or empties the object. A worker empties RBAC that a finalizer keeps. */}}
    - name: gives
      expression: >-
        object != null && (oldObject == null || dyn(object).?subjects.orValue(null) != null || dyn(object).?rules.orValue(null) != null)
    - name: binds
      expression: variables.gives && request.resource.resource == 'rolebindings'
  validations:
    - expression: oldObject == null || {{ include "tenantry.isOurs" (list . "oldObject") }}
      reason: Forbidden
      message: a Tenantry worker may change or delete only the RBAC of its own installation
    {{- /* Watchers select RBAC by this label, so a grant without it would go unseen. */}}
    - expression: >-
        !variables.gives || object.metadata.?labels[?'tenantry.dev/installation'].orValue('') == '{{ include "tenantry.installation" . }}'
      reason: Forbidden
      message: a Tenantry worker must label the RBAC that it writes with its installation
    - expression: >-
        !variables.gives || !request.namespace.matches('{{ include "tenantry.protectedPattern" . }}')
      reason: Forbidden
      message: a Tenantry worker may grant nothing in a protected namespace
    - expression: >-
        !variables.binds || dyn(object).?subjects.orValue([]).all(s, s.kind == 'ServiceAccount'
        && s.?namespace.orValue('') in {{ toJson .Values.tenancy.managerNamespaces }}
        && s.namespace != request.namespace
        && !(s.namespace == '{{ .Release.Namespace }}' && s.name == '{{ include "tenantry.name" (list . "worker") }}'))
      reason: Forbidden
      message: a Tenantry worker may bind only the ServiceAccounts of a manager namespace, and only outside it
    {{- /* Without "bind", RBAC still lets anyone bind a role whose rules they hold themselves. */}}
    - expression: >-
        !variables.binds || (dyn(object).roleRef.kind == 'Role'
        ? {{ $grants.tenantRoles }} : dyn(object).roleRef.name in {{ toJson $grants.clusterRoles }})
      reason: Forbidden
      message: a Tenantry worker may bind only the grantable roles
{{- end }}
