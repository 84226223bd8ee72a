{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "thawline.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "thawline.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "thawline.releaseLabels" . | nindent 6 }}
      app.kubernetes.io/component: headless
  endpoints:
    - port: http
      path: /metrics
      scheme: {{ include "thawline.scheme" . }}
      interval: {{ .Values.serviceMonitor.interval }}
      # Prometheus would otherwise rename the server's own `job` label to `exported_job`.
      honorLabels: true
      # The alerts and the dashboard find the servers by this name.
      relabelings:
        - {action: replace, targetLabel: job, replacement: thawline}
      authorization:
        type: Bearer
        credentials:
          name: {{ include "thawline.authSecret" . | quote }}
          key: {{ .Values.serviceMonitor.key | quote }}
      {{- with .Values.tls.existingSecret }}
      tlsConfig:
        serverName: {{ include "thawline.host" $ }}
        {{- if $.Values.tls.caKey }}
        ca:
          secret: {name: {{ quote . }}, key: {{ quote $.Values.tls.caKey }}}
        {{- end }}
      {{- end }}
{{- end }}
