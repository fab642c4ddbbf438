{{- if not .Values.externalNats.url }}
{{- $name := include "tenantry.name" (list . "nats") }}
{{- $script := .Files.Get "files/nats_users.py" }}
{{- $config := include "tenantry.natsConfig" . }}
{{ include "tenantry.serviceAccount" (list . "nats" "nats") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tenantry.metadata" (list . "nats" "nats") | nindent 2 }}
data:
  nats.conf: |
    {{- $config | nindent 4 }}
  users.json: |
    {{- include "tenantry.natsUsers" . | nindent 4 }}
  nats_users.py: {{ toJson $script }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tenantry.metadata" (list . "nats" "nats") | nindent 2 }}
spec:
  selector:
    {{- include "tenantry.selector" (list . "nats") | nindent 4 }}
  ports:
    - {name: nats, port: 4222, targetPort: nats, appProtocol: tcp}
{{- if not .Values.nats.persistence.existingClaim }}
---
{{ include "tenantry.claim" (list . "nats" "nats" .Values.nats.persistence) }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- /* Its pods get a label of this name and a hash, which must fit in 63 characters. */}}
  name: {{ include "tenantry.fit" (list $name 52) }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tenantry.labels" (list . "nats") | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels:
      {{- include "tenantry.selector" (list . "nats") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tenantry.selector" (list . "nats") | fromYaml) .Values.nats.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* The users are left out: a change to them is reloaded, and drops no connection. */}}
        {{- merge (dict "checksum/config" (print $config $script | sha256sum) "kubectl.kubernetes.io/default-container" "nats") .Values.nats.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "tenantry.pod" (list . "nats" .Values.nats) | nindent 6 }}
      {{- /* So that "users" can signal "nats". */}}
      shareProcessNamespace: true
      initContainers:
        - name: first-users
          {{- include "tenantry.ownContainer" . | nindent 10 }}
          command: [python, /etc/nats/nats_users.py]
          args:
            - --namespace={{ .Release.Namespace }}
            - --users=/etc/nats/users.json
            - --output=/run/nats/users.conf
          resources: {{ toJson .Values.nats.usersResources }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: run, mountPath: /run/nats}
      containers:
        - name: nats
          {{- include "tenantry.container" (list .Values.nats.image "") | nindent 10 }}
          command: [nats-server]
          args:
            - --config=/etc/nats/nats.conf
            - --pid=/run/nats/nats.pid
            - --addr=0.0.0.0
            - --port=4222
            - --http_port=8222
          env:
            - {name: NATS_STORE_DIR, value: /data}
          ports:
            - {name: nats, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {{ toJson .Values.nats.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: run, mountPath: /run/nats}
            - {name: data, mountPath: /data}
        - name: users
          {{- include "tenantry.ownContainer" . | nindent 10 }}
          command: [python, /etc/nats/nats_users.py]
          args:
            - --namespace={{ .Release.Namespace }}
            - --users=/etc/nats/users.json
            - --output=/run/nats/users.conf
            - --reload=/run/nats/nats.pid
            - --heartbeat=/run/nats/heartbeat
          {{- /* No readiness probe: NATS must keep serving while the API server is away. */}}
          livenessProbe:
            exec:
              command: [sh, -c, "find /run/nats/heartbeat -mmin -5 | grep -q ."]
            periodSeconds: 60
            timeoutSeconds: 5
          resources: {{ toJson .Values.nats.usersResources }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: run, mountPath: /run/nats}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.nats.persistence.existingClaim | default $name | quote }}
{{- end }}
