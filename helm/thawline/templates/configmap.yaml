apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "thawline.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "thawline.labels" . | nindent 4 }}
data:
  thawline.toml: |
    {{- include "thawline.settings" (dict "root" . "pods" .Values.replicaCount) | nindent 4 }}
    {{- range .Values.config.keys }}

    [[keys]]
    {{- include "thawline.tomlPairs" . | trim | nindent 4 }}
    {{- end }}
