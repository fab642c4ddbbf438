{{/* The egress that every pod needs: the API server, and DNS, since that server may have a host name. */}}
{{- define "tenantry.apiServerEgress" -}}
{{- /* DNS is allowed at any address, as a node-local cache is not a pod. OpenShift's listens on 5353. */ -}}
- ports:
    - {protocol: UDP, port: 53}
    - {protocol: TCP, port: 53}
    - {protocol: UDP, port: 5353}
    - {protocol: TCP, port: 5353}
- ports:
    {{- range .ports }}
    - {protocol: TCP, port: {{ int . }}}
    {{- end }}
  {{- with .cidrs }}
  to:
    {{- range . }}
    - ipBlock: {cidr: {{ quote . }}}
    {{- end }}
  {{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $values := .Values.networkPolicy }}
{{- range list "watcher" "worker" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tenantry.metadata" (list $ . .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tenantry.selector" (list $ .) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with $values.metricsFrom }}
  ingress:
    - from: {{ toJson . }}
      ports:
        - {protocol: TCP, port: 8080}
  {{- end }}
  egress:
    {{- include "tenantry.apiServerEgress" $values.apiServer | nindent 4 }}
    {{- if $.Values.externalNats.url }}
    {{- $ports := list (int $.Values.externalNats.port) }}
    {{- range splitList "," $.Values.externalNats.url }}
    {{- $ports = append $ports (regexFind ":[0-9]+/?$" . | trimAll ":/" | default "4222" | atoi) }}
    {{- end }}
    - ports:
        {{- range uniq $ports }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
    {{- else }}
    - to:
        - podSelector:
            matchLabels:
              {{- include "tenantry.selector" (list $ "nats") | nindent 14 }}
      ports:
        - {protocol: TCP, port: 4222}
    {{- end }}
    {{- if and (eq . "worker") $.Values.database.existingSecret }}
    - ports:
        - {protocol: TCP, port: {{ int $.Values.database.port }}}
    {{- end }}
    {{- with $values.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- if not .Values.externalNats.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tenantry.metadata" (list . "nats" "nats") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tenantry.selector" (list . "nats") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        {{- range list "watcher" "worker" }}
        - podSelector:
            matchLabels:
              {{- include "tenantry.selector" (list $ .) | nindent 14 }}
        {{- end }}
      ports:
        - {protocol: TCP, port: 4222}
  egress:
    {{- include "tenantry.apiServerEgress" $values.apiServer | nindent 4 }}
{{- end }}
{{- end }}
