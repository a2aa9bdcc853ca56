{{- range $kind := .Files.Get "kinds.txt" | trim | splitList "\n" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ lower $kind }}s.traefik.io
  annotations:
    # Users' routes would go with it. Coracle removes it when Traefik is disabled, if there are none.
    helm.sh/resource-policy: keep
    coracle.dev/manifest: packaged:traefik
spec:
  group: traefik.io
  scope: Namespaced
  names: {kind: {{ $kind }}, singular: {{ lower $kind }}, plural: {{ lower $kind }}s}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
{{- end }}
