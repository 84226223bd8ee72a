apiVersion: v1
kind: Pod
metadata:
  name: {{ include "thawline.fullname" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "thawline.labels" . | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    {{- with .Values.client.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  activeDeadlineSeconds: {{ int .Values.client.activeDeadlineSeconds }}
  {{- include "thawline.clientPod" (dict "root" . "script" (include "thawline.testScript" .)) | nindent 2 }}
