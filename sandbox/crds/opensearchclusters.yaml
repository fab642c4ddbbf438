# A stand-in for the OpenSearch operator's kind: the same names, with no schema.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: opensearchclusters.opensearch.opster.io
spec:
  group: opensearch.opster.io
  scope: Namespaced
  names:
    kind: OpenSearchCluster
    plural: opensearchclusters
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
