{{- with .Values }}
{{- if not (has .deployment.kind (list "Deployment" "DaemonSet")) }}{{ fail "deployment.kind must be Deployment or DaemonSet" }}{{ end }}
{{- if not .ports.traefik }}{{ fail "ports.traefik cannot be removed, since the probes use it" }}{{ end }}
{{- $isBuiltIn := not (or .image.registry .image.repository .image.tag) }}
{{- $registry := .image.registry | default .global.systemDefaultRegistry }}
{{- $repository := list $registry (.image.repository | default "library/traefik") | compact | join "/" }}
{{- $nodeSelector := include "traefik.texts" .nodeSelector | fromJson }}
{{- if $isBuiltIn }}{{ $_ := set $nodeSelector .builtIn.nodeLabel .builtIn.version }}{{ end }}
apiVersion: apps/v1
kind: {{ .deployment.kind }}
metadata:
  name: traefik
  labels: {{ include "traefik.labels" (list $ .deployment.labels) }}
  annotations: {{ include "traefik.texts" .deployment.annotations }}
spec:
  {{- if and (eq .deployment.kind "Deployment") (not (kindIs "invalid" .deployment.replicas)) }}
  replicas: {{ int .deployment.replicas }}
  {{- end }}
  selector:
    matchLabels: {{ include "traefik.selector" $ }}
  template:
    metadata:
      labels: {{ include "traefik.labels" (list $ .deployment.podLabels) }}
      annotations: {{ include "traefik.texts" .deployment.podAnnotations }}
    spec:
      serviceAccountName: traefik
      # Otherwise the Service's variables, such as TRAEFIK_PORT, look like settings.
      enableServiceLinks: false
      priorityClassName: {{ toJson .priorityClassName }}
      terminationGracePeriodSeconds: {{ int .deployment.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson .deployment.imagePullSecrets }}
      nodeSelector: {{ toJson $nodeSelector }}
      affinity: {{ toJson .affinity }}
      tolerations: {{ toJson .tolerations }}
      topologySpreadConstraints: {{ toJson .topologySpreadConstraints }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]
      volumes: [{name: data, emptyDir: {}}, {name: tmp, emptyDir: {}}]
      containers:
        - name: traefik
          {{- if $isBuiltIn }}
          image: {{ toJson .builtIn.image }}
          imagePullPolicy: Never
          {{- else }}
          image: {{ printf "%s:%v" $repository (.image.tag | default .builtIn.version) | toJson }}
          imagePullPolicy: {{ toJson .image.pullPolicy }}
          {{- end }}
          env: {{ toJson .env }}
          envFrom: {{ toJson .envFrom }}
          resources: {{ toJson .resources }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}, {name: tmp, mountPath: /tmp}]
          readinessProbe: {httpGet: {path: /ping, port: traefik}, periodSeconds: 2, timeoutSeconds: 2}
          livenessProbe: {httpGet: {path: /ping, port: traefik}, initialDelaySeconds: 30, timeoutSeconds: 5}
          ports:
            {{- range $name, $port := .ports }}
            {{- with $port }}
            - name: {{ lower $name | toJson }}
              containerPort: {{ required (printf "ports.%s.port is missing" $name) .port | int }}
              hostPort: {{ int .hostPort }}
              protocol: {{ .protocol | default "TCP" | upper | toJson }}
            {{- end }}
            {{- end }}
          args:
            - --global.checkNewVersion=false
            - --ping=true
            - --api.dashboard=true
            {{- if .ports.metrics }}
            - --metrics.prometheus.entryPoint=metrics
            {{- end }}
            {{- range $name, $port := .ports }}
            {{- with $port }}
            {{- $flag := printf "--entryPoints.%s" $name }}
            - {{ printf "%s.address=:%d/%s" $flag (int .port) (.protocol | default "TCP" | lower) | toJson }}
            {{- include "traefik.flags" (list $flag (pick . "asDefault" "forwardedHeaders" "proxyProtocol" "transport")) | indent 12 }}
            {{- include "traefik.flags" (list (printf "%s.http" $flag) (include "traefik.http" (list $ .) | fromJson)) | indent 12 }}
            {{- end }}
            {{- end }}
            {{- range $name, $provider := pick .providers "kubernetesCRD" "kubernetesIngress" }}
            {{- if $provider.enabled }}
            {{- $flags := pick $provider "enabled" "allowExternalNameServices" (ternary "allowCrossNamespace" "" (eq $name "kubernetesCRD")) }}
            {{- include "traefik.flags" (list (printf "--providers.%s" $name) $flags) | indent 12 }}
            {{- end }}
            {{- end }}
            {{- if and .service.enabled .providers.kubernetesIngress.enabled .providers.kubernetesIngress.publishedService.enabled }}
            - --providers.kubernetesIngress.ingressEndpoint.publishedService={{ $.Release.Namespace }}/traefik
            {{- end }}
            {{- include "traefik.flags" (list "--log" (pick .logs.general "level" "format")) | indent 12 }}
            {{- if .logs.access.enabled }}
            {{- include "traefik.flags" (list "--accessLog" (pick .logs.access "enabled" "format")) | indent 12 }}
            {{- end }}
            {{- range .additionalArguments }}
            - {{ toString . | toJson }}
            {{- end }}
{{- end }}
