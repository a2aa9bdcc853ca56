- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  spec:
    group: cluster.cattle.io
    scope: Namespaced
    names: {kind: ClusterAuthToken, plural: clusterauthtokens}
    versions:
    - name: v3
      served: true
      storage: true
      additionalPrinterColumns:
      - {name: User, type: string, jsonPath: .userName}
      - {name: Enabled, type: boolean, jsonPath: .enabled}
      - {name: Expires, type: string, jsonPath: .expiresAt}
      schema:
        openAPIV3Schema:
          description: The copy of a token of the manager. The Secret of the same name has its hash.
          type: object
          properties:
            userName: {type: string}
            enabled: {type: boolean}
            expiresAt: {type: string}
            lastUsedAt: {type: string}
            hash: {type: string}

- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  spec:
    group: cluster.cattle.io
    scope: Namespaced
    names: {kind: ClusterUserAttribute, plural: clusteruserattributes}
    versions:
    - name: v3
      served: true
      storage: true
      additionalPrinterColumns:
      - {name: Enabled, type: boolean, jsonPath: .enabled}
      - {name: Groups, type: string, jsonPath: .groups}
      schema:
        openAPIV3Schema:
          description: The copy of a user of the manager.
          type: object
          properties:
            groups: {type: array, items: {type: string}}
            enabled: {type: boolean}
            lastRefresh: {type: string}
            needsRefresh: {type: boolean}
            extraByProvider: {type: object, x-kubernetes-preserve-unknown-fields: true}
