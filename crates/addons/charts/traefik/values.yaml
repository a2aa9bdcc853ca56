# The paths that this chart honours. They are those of Traefik's own chart; any other is reported as a warning.
# Below an empty mapping, any key is taken.

image:
  # With none of these three, nodes assemble the image themselves.
  registry: ""
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent

deployment:
  kind: Deployment # or DaemonSet
  replicas: 1
  annotations: {}
  labels: {}
  podAnnotations:
    prometheus.io/port: "8082"
    prometheus.io/scrape: "true"
  podLabels: {}
  imagePullSecrets: []
  terminationGracePeriodSeconds: 60

# Each is an entry point, and may have any field that `web` has. Add your own, or remove one with null.
ports:
  web:
    port: 8000
    exposedPort: 80
    expose: {default: true}
    protocol: TCP
    hostPort: 0
    nodePort: 0
    asDefault: false
    forwardedHeaders: {insecure: false, trustedIPs: []}
    proxyProtocol: {insecure: false, trustedIPs: []}
    transport: {}
    http: {}
    # Older spellings of what is now below `http`.
    middlewares: []
    redirections: {}
    redirectTo: {}
    tls: {}
  websecure:
    port: 8443
    exposedPort: 443
    expose: {default: true}
    http: {tls: {enabled: true}}
  metrics:
    port: 8082
  traefik:
    port: 8080

service:
  enabled: true
  type: LoadBalancer
  ipFamilyPolicy: PreferDualStack
  annotations: {}
  labels: {}
  externalIPs: []
  loadBalancerSourceRanges: []
  spec: {}

ingressClass:
  enabled: true
  isDefaultClass: true

providers:
  kubernetesCRD:
    enabled: true
    allowCrossNamespace: false
    allowExternalNameServices: false
  kubernetesIngress:
    enabled: true
    allowExternalNameServices: false
    publishedService: {enabled: true}

logs:
  general: {level: INFO, format: common}
  access: {enabled: false, format: common}

additionalArguments: []
env: []
envFrom: []
resources: {}
nodeSelector: {}
affinity: {}
topologySpreadConstraints: []
priorityClassName: system-cluster-critical
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}

# Coracle sets these.
builtIn: {}
global:
  systemDefaultRegistry: ""
