{{/* (list image defaultTag): the fields that every container has. */}}
{{- define "tenantry.container" -}}
{{- $image := index . 0 -}}
{{- $version := $image.digest | empty | ternary (printf ":%s" ($image.tag | default (index . 1))) (printf "@%s" $image.digest) -}}
image: {{ printf "%s%s" $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}

{{- define "tenantry.ownContainer" -}}
{{- include "tenantry.container" (list .Values.image (include "tenantry.version" .Chart.AppVersion)) -}}
{{- end -}}

{{/* (list root part values): the fields that every pod's spec has. */}}
{{- define "tenantry.pod" -}}
{{- $root := index . 0 -}}
{{- /* OpenShift refuses a pod whose ids are outside the range that it gave the namespace. */ -}}
{{- $assigned := $root.Values.clusterAssignsIds -}}
{{- if not (kindIs "bool" $assigned) -}}
{{- $assigned = $root.Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
{{- end -}}
serviceAccountName: {{ include "tenantry.name" (list $root (index . 1)) }}
automountServiceAccountToken: true
{{- /* A Service named tenantry-x would otherwise set TENANTRY_X_* variables, which are options. */}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
  {{- range $key, $value := $root.Values.podSecurityContext }}
  {{- if not (or (kindIs "invalid" $value) (and $assigned (eq (toJson $value) "65532"))) }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
{{- range $key, $value := merge (pick (index . 2) "nodeSelector" "tolerations" "affinity") (pick $root.Values "imagePullSecrets" "priorityClassName") }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "tenantry.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- end -}}

{{/* (list root part component persistence): a volume claim that outlives the release. */}}
{{- define "tenantry.claim" -}}
{{- $persistence := index . 3 -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
  annotations:
    {{- include "tenantry.keep" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ $persistence.size }}
{{- end -}}

{{/* The flags that watchers and workers share. */}}
{{- define "tenantry.args" -}}
- --installation={{ include "tenantry.installation" . }}
- --log-level={{ .Values.logLevel }}
- --argocd={{ (include "tenantry.grants" . | fromJson).argocd }}
{{- /* With no host, these listen on IPv4 and IPv6. */}}
- --metrics-bind-address=:8080
- --health-probe-bind-address=:8081
{{- end -}}

{{- define "tenantry.portsAndProbes" -}}
ports:
  - {name: metrics, containerPort: 8080}
  - {name: health, containerPort: 8081}
startupProbe:
  httpGet: {path: /healthz, port: health}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: health}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: health}
  periodSeconds: 10
  timeoutSeconds: 5
{{- end -}}
