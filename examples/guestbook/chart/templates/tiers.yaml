{{- range $tier := list "front" "store" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $tier }}}
data:
  index.cgi: {{ $.Files.Get (printf "pages/%s.sh" $tier) | toJson }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $tier }}}
spec:
  selector: {tier: {{ $tier }}}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $tier }}}
spec:
  selector:
    matchLabels: {tier: {{ $tier }}}
  template:
    metadata:
      labels: {tier: {{ $tier }}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      # The tiers go to different nodes, if there are two.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchExpressions: [{key: tier, operator: Exists}]}
      containers:
        - name: httpd
          image: {{ toJson $.Values.image }}
          command: [httpd, -f, -p, "8080", -h, /www]
          ports: [{name: http, containerPort: 8080}]
          volumeMounts:
            - {name: pages, mountPath: /www/cgi-bin}
            {{- if eq $tier "store" }}
            - {name: data, mountPath: /data}
            {{- end }}
      volumes:
        - {name: pages, configMap: {name: {{ $tier }}, defaultMode: 0555}}
        {{- if eq $tier "store" }}
        - {name: data, persistentVolumeClaim: {claimName: entries}}
        {{- end }}
{{- end }}
