# A stand-in for the RocketMQ operator's kind: the same names, with no schema.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nameservices.rocketmq.apache.org
spec:
  group: rocketmq.apache.org
  scope: Namespaced
  names:
    kind: NameService
    plural: nameservices
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
