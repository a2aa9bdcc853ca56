{{- with .Values.service }}
{{- if .enabled }}
{{- $ports := list }}
{{- range $name, $port := $.Values.ports }}
{{- if and $port $port.expose (or (kindIs "bool" $port.expose) $port.expose.default) }}
{{- $entry := dict "name" (lower $name) "port" ($port.exposedPort | default $port.port | int) "targetPort" (lower $name) }}
{{- $_ := set $entry "protocol" ($port.protocol | default "TCP" | upper) }}
{{- with $port.nodePort }}{{ $_ := set $entry "nodePort" (int .) }}{{ end }}
{{- $ports = append $ports $entry }}
{{- end }}
{{- end }}
{{- $spec := pick . "type" "ipFamilyPolicy" "externalIPs" "loadBalancerSourceRanges" }}
{{- $_ := set $spec "ports" $ports }}
{{- $_ := set $spec "selector" (include "traefik.selector" $ | fromJson) }}
apiVersion: v1
kind: Service
metadata:
  name: traefik
  labels: {{ include "traefik.labels" (list $ .labels) }}
  annotations: {{ include "traefik.texts" .annotations }}
spec: {{ mergeOverwrite $spec (.spec | default dict) | toJson }}
{{- end }}
{{- end }}
