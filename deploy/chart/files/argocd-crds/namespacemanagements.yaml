# A stand-in for argocd-operator's kind: the same names, with no schema.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: namespacemanagements.argoproj.io
spec:
  group: argoproj.io
  scope: Namespaced
  names:
    kind: NamespaceManagement
    plural: namespacemanagements
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
