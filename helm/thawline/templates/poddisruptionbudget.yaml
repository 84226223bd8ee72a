{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "thawline.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "thawline.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "thawline.selector" . | nindent 6 }}
{{- end }}
