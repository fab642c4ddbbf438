{{- range include "tenantry.watchers" . | fromJsonArray }}
{{- $values := $.Values.watcher }}
{{- $secret := replace "{namespace}" (.own | default "") $.Values.externalNats.watcherSecret }}
{{- $nats := include "tenantry.natsClient" (list $ .part $secret) | fromYaml }}
{{- $selector := include "tenantry.selector" (list $ "watcher") | fromYaml }}
{{- $_ := set $selector "tenantry.dev/watcher" (include "tenantry.fit" (list .part 63)) }}
---
{{ include "tenantry.serviceAccount" (list $ .part "watcher") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tenantry.metadata" (list $ .part "watcher") | nindent 2 }}
spec:
  replicas: 1
  {{- /* Two watchers of a namespace may overlap, so a rollout leaves no gap. */}}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge $selector $values.podLabels | toYaml | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "tenantry.pod" (list $ .part $values) | nindent 6 }}
      containers:
        - name: watcher
          {{- include "tenantry.ownContainer" $ | nindent 10 }}
          command: [tenantry]
          args:
            - watch
            {{- include "tenantry.args" $ | nindent 12 }}
            {{- with .entries }}
            - {{ printf "--watch-namespace=%s" (join "," .) | toYaml }}
            {{- end }}
            {{- with $values.namespaceSelector }}
            - {{ printf "--namespace-selector=%s" . | quote }}
            {{- end }}
            {{- if and (not .own) (int $values.namespacesPerProcess) }}
            - --namespaces-per-process={{ int $values.namespacesPerProcess }}
            {{- end }}
            {{- with $.Values.tenancy.managerNamespaces }}
            - {{ printf "--manager-namespaces=%s" (join "," .) | toYaml }}
            {{- end }}
            {{- $handlers := include "tenantry.handlers" $ | fromJson }}
            {{- range $handlers.watched }}
            - --watch-{{ has . $handlers.watches | ternary "status" "kind" }}={{ .apiVersion }}/{{ .kind }}
            {{- end }}
          env:
            {{- concat $nats.env $values.extraEnv | toYaml | nindent 12 }}
          {{- include "tenantry.portsAndProbes" $ | nindent 10 }}
          resources: {{ toJson $values.resources }}
          volumeMounts:
            {{- toYaml $nats.volumeMounts | nindent 12 }}
      volumes:
        {{- toYaml $nats.volumes | nindent 8 }}
{{- end }}
