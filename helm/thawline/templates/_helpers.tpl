{{- define "thawline.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* A StatefulSet with a name of more than 52 characters cannot label its pods. */}}
{{- define "thawline.fullname" -}}
{{- $name := include "thawline.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | replace "." "-" | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "thawline.releaseLabels" -}}
app.kubernetes.io/name: {{ include "thawline.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The component keeps the pods of the hook, the test and the bootstrap cluster out of the Services. */}}
{{- define "thawline.selector" -}}
{{ include "thawline.releaseLabels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "thawline.labels" -}}
{{ include "thawline.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{- define "thawline.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}
{{- else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}
{{- end }}
{{- end }}
{{- end }}

{{- define "thawline.serviceAccount" -}}
{{- $account := .Values.serviceAccount }}
{{- $account.name | default ($account.create | ternary (include "thawline.fullname" .) "default") }}
{{- end }}

{{- define "thawline.authSecret" -}}
{{- .Values.auth.existingSecret | default (printf "%s-auth" (include "thawline.fullname" .)) }}
{{- end }}

{{- define "thawline.adminKey" -}}
secretKeyRef:
  name: {{ include "thawline.authSecret" . | quote }}
  key: {{ .Values.auth.adminKey | quote }}
{{- end }}

{{- define "thawline.scheme" -}}
{{- if .Values.tls.existingSecret }}https{{ else }}http{{ end }}
{{- end }}

{{- define "thawline.host" -}}
{{ include "thawline.fullname" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "thawline.url" -}}
{{ include "thawline.scheme" . }}://{{ include "thawline.host" . }}:{{ .Values.service.port }}
{{- end }}

{{/* The sources of variables that the server and the executors share. */}}
{{- define "thawline.envFrom" -}}
{{- with .Values.secrets.existingSecret }}
- prefix: THAWLINE_SECRET_
  secretRef: {name: {{ quote . }}}
{{- end }}
{{- with .Values.extraEnvFrom }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* What all pods have in common. */}}
{{- define "thawline.podSettings" -}}
automountServiceAccountToken: false
# A Service named thawline-... would otherwise set THAWLINE_* variables.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
