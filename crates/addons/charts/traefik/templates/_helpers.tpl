{{- define "traefik.selector" -}}
{"app.kubernetes.io/name": "traefik", "app.kubernetes.io/instance": "{{ .Release.Name }}-{{ .Release.Namespace }}"}
{{- end }}

{{/* Takes the root and a mapping of further labels or annotations, whose values may be numbers or booleans. */}}
{{- define "traefik.labels" -}}
{{ merge (include "traefik.selector" (first .) | fromJson) (include "traefik.texts" (last .) | fromJson) | toJson }}
{{- end }}

{{/* toString would write a large number with an exponent. */}}
{{- define "traefik.text" -}}
{{ ternary (toJson .) (toString .) (kindIs "float64" .) }}
{{- end }}

{{- define "traefik.texts" -}}
{{- $texts := dict }}
{{- range $key, $value := . }}{{ if not (kindIs "invalid" $value) }}{{ $_ := set $texts $key (include "traefik.text" $value) }}{{ end }}{{ end -}}
{{ toJson $texts }}
{{- end }}

{{/* Turns nested values into the items of a list of flags. Takes their prefix and the values. */}}
{{- define "traefik.flags" }}
{{- $prefix := first . }}
{{- range $key, $value := last . }}
{{- $flag := ternary $prefix (printf "%s.%s" $prefix $key) (eq $key "enabled") }}
{{- if kindIs "map" $value }}
{{- include "traefik.flags" (list $flag $value) }}
{{- else if kindIs "slice" $value }}
{{- range $index, $item := $value }}{{ if kindIs "map" $item }}{{ include "traefik.flags" (list (printf "%s[%d]" $flag $index) $item) }}{{ end }}{{ end }}
{{- if and $value (not (kindIs "map" (first $value))) }}
- {{ printf "%s=%s" $flag (join "," $value) | toJson }}
{{- end }}
{{- else if or $value (kindIs "float64" $value) (eq $key "permanent") }}
- {{ printf "%s=%s" $flag (include "traefik.text" $value) | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{/* Names each path in `given` that `known` lacks. */}}
{{- define "traefik.unknown" }}
{{- range $key, $value := .given }}
{{- if not (hasKey $.known $key) }}
WARNING: the value {{ $.path }}{{ $key }} has no effect in this chart
{{- else if and (kindIs "map" $value) (get $.known $key) }}
{{- include "traefik.unknown" (dict "given" $value "known" (get $.known $key) "path" (printf "%s%s." $.path $key)) }}
{{- end }}
{{- end }}
{{- end }}

{{/* An entry point's HTTP settings, from all their spellings. Takes the root and the port. */}}
{{- define "traefik.http" -}}
{{- $port := last . }}
{{- $http := deepCopy ($port.http | default dict) }}
{{- range $key, $value := pick $port "middlewares" "redirections" "tls" }}{{ if $value }}{{ $_ := mergeOverwrite $http (dict $key $value) }}{{ end }}{{ end }}
{{- with $port.redirectTo }}
{{- $_ := set $http "redirections" (dict "entryPoint" (dict "to" (ternary (toString .) (dig "port" "" (ternary . dict (kindIs "map" .))) (kindIs "string" .)))) }}
{{- end }}
{{- /* Traefik would send clients to the pod's port, where they must go to the Service's. */}}
{{- with get (first .).Values.ports (dig "redirections" "entryPoint" "to" "" $http | toString) }}
{{- $_ := set $http.redirections.entryPoint "to" (printf ":%d" (.exposedPort | default .port | int)) }}
{{- end }}
{{- if eq (dig "tls" "enabled" true $http | toString) "false" }}{{ $_ := unset $http "tls" }}{{ end -}}
{{ toJson $http }}
{{- end }}
