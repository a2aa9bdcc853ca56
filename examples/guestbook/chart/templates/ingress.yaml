apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: guestbook}
spec:
  rules:
    - host: {{ toJson .Values.host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: front, port: {name: http}}}}
