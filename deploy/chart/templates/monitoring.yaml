{{- $monitoring := .Values.monitoring }}
{{- $installation := include "tenantry.installation" . }}
{{- range list "watcher" "worker" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tenantry.metadata" (list $ (printf "%s-metrics" .) .) | nindent 2 }}
    tenantry.dev/metrics-of: {{ quote $installation }}
spec:
  clusterIP: None
  selector:
    {{- include "tenantry.selector" (list $ .) | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics, appProtocol: http}
{{- end }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tenantry.metadata" (list . "metrics" "monitoring") | nindent 2 }}
    {{- range $key, $value := $monitoring.serviceMonitor.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  {{- /* Not app.kubernetes.io/instance, which Argo CD may overwrite with the Application's name. */}}
  selector:
    matchLabels:
      tenantry.dev/metrics-of: {{ quote $installation }}
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ $monitoring.serviceMonitor.interval }}
      {{- /* The alerts and the dashboard select on these three labels. */}}
      relabelings:
        - {action: replace, targetLabel: job, replacement: tenantry}
        - {action: replace, targetLabel: installation, replacement: {{ quote $installation }}}
        - action: replace
          targetLabel: component
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tenantry.metadata" (list . "alerts" "monitoring") | nindent 2 }}
    {{- range $key, $value := $monitoring.prometheusRule.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  {{- /* Narrowed to this installation, so that two releases do not each alert for both. */}}
  {{- .Files.Get "files/alerts.yaml" | replace `job="tenantry"` (printf `job="tenantry", installation=%q` $installation) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tenantry.metadata" (list . "dashboard" "monitoring") | nindent 2 }}
    {{- range $key, $value := $monitoring.dashboard.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
data:
  tenantry.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
