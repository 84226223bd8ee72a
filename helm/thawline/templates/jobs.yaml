{{- if .Values.jobs }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "thawline.fullname" . }}-jobs
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "thawline.labels" . | nindent 4 }}
data:
  {{- range $name, $job := .Values.jobs }}
  {{ $name }}.sql: {{ toJson $job.sql }}
  {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "thawline.fullname" . }}-submit
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "thawline.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  activeDeadlineSeconds: {{ int .Values.client.activeDeadlineSeconds }}
  backoffLimit: {{ int .Values.client.backoffLimit }}
  template:
    metadata:
      labels: {{- include "thawline.labels" . | nindent 8 }}
        app.kubernetes.io/component: submit
      {{- with .Values.client.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "thawline.clientPod" (dict "root" . "script" (include "thawline.submitScript" .)) | nindent 6 }}
{{- end }}
