apiVersion: v1
kind: Service
metadata:
  name: {{ include "thawline.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "thawline.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "thawline.selector" . | nindent 4 }}
  ports:
    - name: http
      appProtocol: {{ include "thawline.scheme" . }}
      port: {{ .Values.service.port }}
      targetPort: http
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "thawline.fullname" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "thawline.labels" . | nindent 4 }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  # A pod that is restoring can be asked for its progress.
  publishNotReadyAddresses: true
  selector: {{- include "thawline.selector" . | nindent 4 }}
  ports:
    - name: http
      appProtocol: {{ include "thawline.scheme" . }}
      port: 8470
      targetPort: http
