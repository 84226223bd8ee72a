{{/* One word for the shell. Kubernetes turns $$ back into $, and would expand $(NAME). */}}
{{- define "thawline.shellWord" -}}
'{{ toString . | replace "'" "'\\''" | replace "$" "$$" }}'
{{- end }}

{{/* The arguments of `thawline get` for a job, or nothing if no view is known. Takes `name` and `job`. */}}
{{- define "thawline.lookup" -}}
{{- $code := regexReplaceAll `(?s)'[^']*'|--[^\n]*|/\*.*?\*/` .job.sql " " }}
{{- $pattern := "(?i)CREATE\\s+MATERIALIZED\\s+VIEW\\s+(?:IF\\s+NOT\\s+EXISTS\\s+)?(`[^`]+`|\\w+)" }}
{{- $first := regexReplaceAll $pattern (regexFind $pattern $code) "${1}" | trimAll "`" }}
{{- with dig "lookup" "view" $first .job }}
{{- include "thawline.shellWord" (printf "%s.%s" $.name .) }}
{{- range $column, $value := dig "lookup" "where" dict $.job }} {{ include "thawline.shellWord" (printf "%s=%s" $column $value) }}
{{- end }} --limit 1
{{- end }}
{{- end }}

{{/* The spec of a pod that runs `script` with the command line pointed at the Service. */}}
{{- define "thawline.clientPod" -}}
{{- $values := .root.Values }}
{{- $hasCa := and $values.tls.existingSecret $values.tls.caKey -}}
{{ include "thawline.podSettings" .root }}
restartPolicy: Never
containers:
  - name: client
    image: {{ include "thawline.image" .root | quote }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    command: [/bin/sh, -ec]
    args:
      - | {{- .script | nindent 8 }}
    env:
      - name: THAWLINE_URL
        value: {{ include "thawline.url" .root | quote }}
      - name: THAWLINE_KEY
        valueFrom: {{- include "thawline.adminKey" .root | nindent 10 }}
      {{- if $hasCa }}
      - name: THAWLINE_CA
        value: /etc/thawline-tls/ca.crt
      {{- end }}
    terminationMessagePolicy: FallbackToLogsOnError
    securityContext: {{- toYaml $values.securityContext | nindent 6 }}
    resources: {{- toYaml $values.client.resources | nindent 6 }}
{{- if or $values.jobs $hasCa }}
    volumeMounts:
      {{- if $values.jobs }}
      - {name: jobs, mountPath: /etc/thawline-jobs, readOnly: true}
      {{- end }}
      {{- if $hasCa }}
      - {name: ca, mountPath: /etc/thawline-tls, readOnly: true}
      {{- end }}
volumes:
  {{- if $values.jobs }}
  - name: jobs
    configMap:
      name: {{ include "thawline.fullname" .root }}-jobs
  {{- end }}
  {{- if $hasCa }}
  - name: ca
    secret:
      secretName: {{ $values.tls.existingSecret | quote }}
      items:
        - {key: {{ $values.tls.caKey | quote }}, path: ca.crt}
  {{- end }}
{{- end }}
{{- end }}

{{/* One script that is refused does not hold the others back. */}}
{{- define "thawline.submitScript" -}}
until thawline job list >/dev/null; do sleep 2; done
status=0
{{- range $name, $job := .Values.jobs }}
thawline job submit {{ $name }} /etc/thawline-jobs/{{ $name }}.sql || status=1
{{- end }}
{{- range $name, $job := .Values.jobs }}
{{- if $job.wait }}
thawline job submit {{ $name }} /etc/thawline-jobs/{{ $name }}.sql --wait || status=1
{{- end }}
{{- end }}
exit $status
{{- end }}

{{- define "thawline.testScript" -}}
thawline job list
{{- range $name, $job := .Values.jobs }}
{{- with include "thawline.lookup" (dict "name" $name "job" $job) }}
thawline get {{ . }}
{{- else }}
thawline job show {{ $name }}
{{- end }}
{{- end }}
{{- end }}
