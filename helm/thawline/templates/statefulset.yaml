{{- include "thawline.validate" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "thawline.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "thawline.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  serviceName: {{ include "thawline.fullname" . }}-headless
  # No pod depends on another's start. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "thawline.selector" . | nindent 6 }}
  template:
    metadata:
      {{- $labels := merge (include "thawline.selector" . | fromYaml) (include "thawline.labels" . | fromYaml) }}
      labels: {{- merge $labels (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- /* Without the keys and the pods' names, so that neither a new key nor scaling restarts a pod. */}}
        checksum/config: {{ include "thawline.settings" (dict "root" . "pods" 0) | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "thawline.podSettings" . | nindent 6 }}
      serviceAccountName: {{ include "thawline.serviceAccount" . | quote }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "thawline.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: thawline
          image: {{ include "thawline.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/thawline/thawline.toml]
          ports:
            - {name: http, containerPort: 8470}
          env:
            - name: THAWLINE_ADMIN_KEY
              valueFrom: {{- include "thawline.adminKey" . | nindent 16 }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with include "thawline.envFrom" . }}
          envFrom: {{- trim . | nindent 12 }}
          {{- end }}
          {{- range $name := list "startupProbe" "readinessProbe" "livenessProbe" }}
          {{- with get $.Values $name }}
          {{- $probe := deepCopy . }}
          {{- if $probe.httpGet }}
          {{- $_ := set $probe.httpGet "scheme" (include "thawline.scheme" $ | upper) }}
          {{- end }}
          {{ $name }}: {{- toYaml $probe | nindent 12 }}
          {{- end }}
          {{- end }}
          {{- with .Values.shutdownDelaySeconds }}
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ quote . }}]
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/thawline}
            - {name: config, mountPath: /etc/thawline, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/thawline-tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "thawline.fullname" . }}
        - {name: tmp, emptyDir: {}}
        {{- if not .Values.persistence.enabled }}
        - {name: data, emptyDir: {}}
        {{- end }}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
        {{- /* No version here: an upgrade may not change a claim template. */}}
        labels: {{- include "thawline.selector" . | nindent 10 }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size | quote }}
  {{- end }}
