{{- if .Values.bootstrapCluster.enabled }}
{{- $own := .Values.bootstrapCluster.executor }}
{{- $executor := dict "root" . "component" "executor" "own" $own }}
{{- $settings := include "thawline.cluster.executorSettings" . }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "thawline.cluster.metadata" $executor | nindent 2 }}
data:
  thawline.toml: | {{- $settings | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "thawline.cluster.metadata" $executor | nindent 2 }}
spec:
  replicas: {{ int $own.replicaCount }}
  selector:
    matchLabels: {{- include "thawline.cluster.selector" $executor | nindent 6 }}
  template:
    metadata:
      {{- /* The server's labels and annotations too, since a cloud identity may depend on them. */}}
      {{- $labels := include "thawline.cluster.labels" $executor | fromYaml }}
      labels: {{- merge $labels ($own.podLabels | default dict) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $annotations := dict "checksum/config" (sha256sum $settings) }}
      annotations: {{- merge $annotations ($own.podAnnotations | default dict) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- $placed := pick .Values "podSecurityContext" "imagePullSecrets" }}
      {{- range $key := list "nodeSelector" "tolerations" }}
      {{- $_ := set $placed $key (get $own $key | default (get $.Values $key)) }}
      {{- end }}
      {{- include "thawline.podSettings" (dict "Values" $placed) | nindent 6 }}
      serviceAccountName: {{ include "thawline.serviceAccount" . | quote }}
      {{- range $key := list "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- with get $own $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - {{ include "thawline.cluster.container" $executor | indent 10 | trim }}
          # As flags, these win over any variable that was meant for the server.
          args:
            - executor
            - --scheduler={{ include "thawline.cluster.address" . }}
            - --listen=0.0.0.0:50051
            - --control-port=50052
            - --advertise=$(EXECUTOR_IP)
            - --tasks={{ int $own.tasks }}
            - --memory={{ $own.memory }}
            - --data-dir=/var/lib/thawline/data
            - --config=/etc/thawline/thawline.toml
          ports:
            - {name: shuffle, containerPort: 50051}
            - {name: control, containerPort: 50052}
          env:
            - name: EXECUTOR_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- with include "thawline.cluster.executorEnv" . | fromYamlArray }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with include "thawline.envFrom" . }}
          envFrom: {{- trim . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/thawline}
            - {name: config, mountPath: /etc/thawline, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.extraVolumeMounts }}
            {{- /* The server's own `tls` volume holds its private key, and is not in this pod. */}}
            {{- if not (and $.Values.tls.existingSecret (eq .name "tls")) }}
            - {{ toJson . }}
            {{- end }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "thawline.fullname" . }}-executor
        - {name: tmp, emptyDir: {}}
        - name: data
          {{- if $own.scratch.claim }}
          ephemeral:
            volumeClaimTemplate:
              metadata:
                labels: {{- include "thawline.cluster.selector" $executor | nindent 18 }}
              spec:
                accessModes: [ReadWriteOnce]
                {{- with $own.scratch.storageClass }}
                storageClassName: {{ quote . }}
                {{- end }}
                resources:
                  requests:
                    storage: {{ quote $own.scratch.size }}
          {{- else if $own.scratch.size }}
          emptyDir: {sizeLimit: {{ quote $own.scratch.size }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
