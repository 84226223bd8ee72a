{{/* Helm's toToml writes 3 as 3.0, which the server refuses. JSON's scalars and lists are TOML's too. */}}
{{- define "thawline.tomlPairs" -}}
{{- range $key, $value := . }}
{{ regexMatch "^[A-Za-z0-9_-]+$" $key | ternary $key (toJson $key) }} = {{ toJson $value }}
{{- end }}
{{- end }}

{{/* The server's file without its keys. Takes `root`, and the number of `pods` to allow by name. */}}
{{- define "thawline.settings" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $fullname := include "thawline.fullname" $root }}
{{- $names := list $fullname (printf "%s-headless" $fullname) }}
{{- range until (int .pods) }}
{{- $names = append $names (printf "%s-%d.%s-headless" $fullname . $fullname) }}
{{- end }}
{{- $hosts := list }}
{{- range $names }}
{{- $name := printf "%s.%s" . $root.Release.Namespace }}
{{- $hosts = concat $hosts (list . $name (printf "%s.svc" $name) (printf "%s.svc.%s" $name $values.clusterDomain)) }}
{{- end }}
{{- if $values.ingress.enabled }}
{{- $hosts = concat $hosts $values.ingress.hosts }}
{{- end }}

{{- $settings := dict "listen" "0.0.0.0:8470" "data_dir" "/var/lib/thawline/data" }}
{{- $tables := dict }}
{{- range $key, $value := omit $values.config "keys" }}
{{- if $value }}
{{- $_ := set (kindIs "map" $value | ternary $tables $settings) $key $value }}
{{- end }}
{{- end }}
{{- $_ := set $settings "allowed_hosts" (concat $hosts ($values.config.allowed_hosts | default list) | uniq) }}
{{- if $values.bootstrapCluster.enabled }}
{{- $_ := set $settings "bootstrap_cluster" (include "thawline.cluster.address" $root) }}
{{- end }}
{{- if $values.tls.existingSecret }}
{{- $_ := set $tables "tls" (dict "certificate" "/etc/thawline-tls/tls.crt" "key" "/etc/thawline-tls/tls.key") }}
{{- end }}

{{- include "thawline.tomlPairs" $settings | trim }}
{{- range $name, $table := $tables }}

[{{ $name }}]
{{- include "thawline.tomlPairs" $table }}
{{- end }}
{{- end }}

{{/* A size as the server or Kubernetes writes it, in bytes. 0 if its form is another. */}}
{{- define "thawline.bytes" -}}
{{- $text := toString . | lower | nospace | trimSuffix "b" }}
{{- $number := regexFind "^[0-9.]+" $text }}
{{- $units := dict "" 1 "k" 1e3 "m" 1e6 "g" 1e9 "t" 1e12 "ki" 1024 "mi" 1048576 "gi" 1073741824 "ti" 1099511627776 }}
{{- mulf $number (get $units (trimPrefix $number $text) | default 0) | int64 }}
{{- end }}

{{/* Takes a `memory` budget and its `name`, and the `resources` and the `prefix` of their name. */}}
{{- define "thawline.validateMemory" -}}
{{- $limit := dig "limits" "memory" "" (.resources | default dict) }}
{{- $limitBytes := include "thawline.bytes" $limit | int64 }}
{{- if and $limitBytes (ge (include "thawline.bytes" .memory | int64) $limitBytes) }}
{{- fail (printf "%s (%v) must be below %sresources.limits.memory (%v): allow half as much again" .name .memory .prefix $limit) }}
{{- end }}
{{- end }}

{{/* Refuses values that are each valid, but do not fit together. */}}
{{- define "thawline.validate" -}}
{{- if and (gt (int .Values.replicaCount) 1) (not .Values.config.checkpoint_url) }}
{{- fail "more than one replica needs config.checkpoint_url: pods share their jobs through it" }}
{{- end }}
{{- include "thawline.validateMemory" (dict "name" "config.memory" "memory" .Values.config.memory "prefix" "" "resources" .Values.resources) }}
{{- include "thawline.cluster.validate" . }}
{{- if and .Values.ingress.enabled (not .Values.ingress.hosts) }}
{{- fail "ingress.enabled needs ingress.hosts: the server answers only to names that it knows" }}
{{- end }}
{{- end }}
