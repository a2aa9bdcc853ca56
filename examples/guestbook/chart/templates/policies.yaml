apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: front-from-traefik}
spec:
  podSelector: {matchLabels: {tier: front}}
  ingress:
    - ports: [{port: http}]
      from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
          podSelector: {matchLabels: {app.kubernetes.io/name: traefik}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: store-from-front}
spec:
  podSelector: {matchLabels: {tier: store}}
  ingress:
    - ports: [{port: http}]
      from: [{podSelector: {matchLabels: {tier: front}}}]
