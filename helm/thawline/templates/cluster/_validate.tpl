{{/* Refuses a bootstrap cluster that could not work, or that would be given the server's keys. */}}
{{- define "thawline.cluster.validate" -}}
{{- $config := .Values.config }}
{{- $enabled := .Values.bootstrapCluster.enabled }}
{{- if and $enabled $config.bootstrap_cluster }}
{{- fail "bootstrapCluster.enabled sets config.bootstrap_cluster itself: give only one of them" }}
{{- end }}
{{- if or $enabled $config.bootstrap_cluster }}
{{- if not $config.checkpoint_url }}
{{- fail "a bootstrap cluster needs config.checkpoint_url: executors hand their files to the server through it" }}
{{- end }}
{{- if hasPrefix "file://" $config.checkpoint_url }}
{{- include "thawline.cluster.validateFileStore" . }}
{{- end }}
{{- end }}
{{- if $enabled }}
{{- $executor := .Values.bootstrapCluster.executor }}
{{- include "thawline.validateMemory" (dict "name" "bootstrapCluster.executor.memory" "memory" $executor.memory "prefix" "bootstrapCluster.executor." "resources" $executor.resources) }}
{{- if and $executor.scratch.claim (not $executor.scratch.size) }}
{{- fail "bootstrapCluster.executor.scratch.claim needs bootstrapCluster.executor.scratch.size" }}
{{- end }}
{{- include "thawline.cluster.validateSecrets" . }}
{{- end }}
{{- end }}

{{/* The innermost mount that holds the store decides. A claim's access mode cannot be seen from here. */}}
{{- define "thawline.cluster.validateFileStore" -}}
{{- $url := .Values.config.checkpoint_url }}
{{- $store := printf "%s/" (trimPrefix "file://" $url | clean) }}
{{- $innermost := "" }}
{{- $isShared := false }}
{{- range $mount := .Values.extraVolumeMounts }}
{{- $path := printf "%s/" (clean $mount.mountPath) }}
{{- if and (hasPrefix $path $store) (gt (len $path) (len $innermost)) }}
{{- $innermost = $path }}
{{- range $.Values.extraVolumes }}
{{- if eq .name $mount.name }}
{{- $others := omit . "name" "emptyDir" "ephemeral" "configMap" "secret" "projected" "downwardAPI" "image" }}
{{- $isShared = and (not (empty $others)) (not $mount.readOnly) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if not $isShared }}
{{- fail (printf "executors cannot share config.checkpoint_url (%s): use an object store, or mount a ReadWriteMany volume there with extraVolumes and extraVolumeMounts" $url) }}
{{- end }}
{{- end }}

{{/* Executors inherit these values, so none may lead to an API key or to the TLS private key. */}}
{{- define "thawline.cluster.validateSecrets" -}}
{{- $values := .Values }}
{{- /* Each use has the `value` that makes it, the `secret`, and its `entries` or none for all. */}}
{{- $uses := list (dict "value" "secrets.existingSecret" "secret" $values.secrets.existingSecret) }}
{{- range $values.extraEnvFrom }}
{{- $uses = append $uses (dict "value" "extraEnvFrom" "secret" (dig "secretRef" "name" "" .)) }}
{{- end }}
{{- range include "thawline.cluster.executorEnv" . | fromYamlArray }}
{{- with dig "valueFrom" "secretKeyRef" "" . }}
{{- $uses = append $uses (dict "value" "extraEnv" "secret" .name "entries" (list .)) }}
{{- end }}
{{- end }}
{{- range $values.extraVolumes }}
{{- range prepend (dig "projected" "sources" list .) . }}
{{- with .secret }}
{{- $uses = append $uses (dict "value" "extraVolumes" "secret" (.secretName | default .name) "entries" .items) }}
{{- end }}
{{- end }}
{{- end }}

{{- $private := dict (include "thawline.authSecret" .) (list $values.auth.adminKey $values.serviceMonitor.key) }}
{{- with $values.tls.existingSecret }}
{{- $_ := set $private . (append (get $private . | default list) "tls.key") }}
{{- end }}
{{- range $use := $uses }}
{{- range $key := get $private (toString $use.secret) | default list }}
{{- $isGiven := empty $use.entries }}
{{- range $use.entries }}
{{- $isGiven = or $isGiven (eq .key $key) }}
{{- end }}
{{- if $isGiven }}
{{- fail (printf "%s would give executors %q of the Secret %q: keep what they need in a Secret of its own" $use.value $key $use.secret) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
