{{/* These three take `root`, and the `component`: scheduler or executor. */}}
{{- define "thawline.cluster.selector" -}}
{{ include "thawline.releaseLabels" .root }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "thawline.cluster.labels" -}}
{{ include "thawline.labels" .root }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "thawline.cluster.metadata" -}}
name: {{ include "thawline.fullname" .root }}-{{ .component }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{- include "thawline.cluster.labels" . | nindent 2 }}
{{- end }}

{{- define "thawline.cluster.schedulerHost" -}}
{{ include "thawline.fullname" . }}-scheduler.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "thawline.cluster.address" -}}
{{ include "thawline.cluster.schedulerHost" . }}:50050
{{- end }}

{{/* What both containers have in common. Takes `root`, and the component's values as `own`. */}}
{{- define "thawline.cluster.container" -}}
name: thawline
image: {{ include "thawline.image" .root | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
command: [thawline-cluster]
{{- range $name := list "startupProbe" "readinessProbe" "livenessProbe" }}
{{- with get $.own $name }}
{{ $name }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml .root.Values.securityContext | nindent 2 }}
resources: {{- toYaml .own.resources | nindent 2 }}
{{- end }}

{{/* The part of the server's file that an executor needs. The rest would bring the keys. */}}
{{- define "thawline.cluster.executorSettings" -}}
{{- include "thawline.tomlPairs" (pick .Values.config "checkpoint_url" "log_format") | trim }}
{{- with .Values.config.checkpoint_options }}

[checkpoint_options]
{{- include "thawline.tomlPairs" . }}
{{- end }}
{{- end }}

{{/* `extraEnv` without the variables that set the server's keys or certificate. */}}
{{- define "thawline.cluster.executorEnv" -}}
{{- $kept := list }}
{{- range .Values.extraEnv }}
{{- if not (regexMatch "(?i)^THAWLINE_(ADMIN_KEY|KEYS?|TLS)(__|$)" (toString .name)) }}
{{- $kept = append $kept . }}
{{- end }}
{{- end }}
{{- toYaml $kept }}
{{- end }}
