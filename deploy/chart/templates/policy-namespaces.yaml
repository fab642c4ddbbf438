{{- /* RBAC cannot limit "patch" to certain keys, so without this policy a worker could change pod-security labels. */}}
{{- if and .Values.admissionPolicies.enabled (not .Values.readOnly) }}
{{- $grants := include "tenantry.grants" . | fromJson }}
{{ include "tenantry.policy" (list . "worker-namespaces" list) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [UPDATE]}
  matchConditions:
    {{- include "tenantry.isWorker" . | nindent 4 }}
  variables:
    {{- include "tenantry.changedKeys" (list "Labels" "metadata.?labels") | nindent 4 }}
    {{- include "tenantry.changedKeys" (list "Annotations" "metadata.?annotations") | nindent 4 }}
    - name: setLabels
      expression: variables.changedLabels.filter(k, k in variables.newLabels)
    {{- /* The label keys that tenantry.dev/grants records. CEL cannot parse JSON, so this searches for "labels":{"key":"value"}. */}}
    {{- range list "old" "new" }}
    - name: {{ . }}Recorded
      expression: >-
        variables.{{ . }}Annotations[?'tenantry.dev/grants'].orValue('').find('"labels":[{][^}]*')
        .findAll('"[^"]+":"').map(k, k.substring(1, size(k) - 3))
    {{- end }}
  validations:
    {{- /* A recorded label may always be removed, even if it is no longer grantable. */}}
    - expression: >-
        variables.changedLabels.all(k, k in {{ toJson $grants.labels }} || (k in variables.oldRecorded && !(k in variables.newLabels)))
        && variables.newRecorded.all(k, k in {{ toJson $grants.labels }} || k in variables.oldRecorded)
      reason: Forbidden
      message: a Tenantry worker may change only the grantable labels of a namespace
    - expression: variables.setLabels.all(k, variables.newLabels[k] in {{ toJson .Values.tenancy.managerNamespaces }})
      reason: Forbidden
      message: a Tenantry worker may set a label only to the name of a manager namespace
    - expression: size(variables.setLabels) == 0 || !object.metadata.name.matches('{{ include "tenantry.protectedPattern" . }}')
      reason: Forbidden
      message: a Tenantry worker may not label a protected namespace
    - expression: variables.changedAnnotations.all(k, k in ['tenantry.dev/installation', 'tenantry.dev/grants'])
      reason: Forbidden
      message: a Tenantry worker may change only its own annotations of a namespace
    - expression: >-
        [variables.oldAnnotations, variables.newAnnotations].all(a, !('tenantry.dev/installation' in a)
        || a['tenantry.dev/installation'] == '{{ include "tenantry.installation" . }}')
      reason: Forbidden
      message: a Tenantry worker may not change a namespace that another installation has claimed
    {{- include "tenantry.keepsLifecycle" . | nindent 4 }}
{{- end }}
