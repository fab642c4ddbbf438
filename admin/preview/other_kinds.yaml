# The fields that Tenantry reads in other projects' kinds, in the form of a CRD's schema.
- &argocd
  apiVersion: argoproj.io/v1beta1
  kind: ArgoCD
  spec:
    type: object
    x-kubernetes-preserve-unknown-fields: true
    properties:
      namespaceManagement:
        type: array
        items:
          type: object
          required: [name, allowManagedBy]
          properties:
            name: {type: string}
            allowManagedBy: {type: boolean}
      controller: &component
        type: object
        x-kubernetes-preserve-unknown-fields: true
        properties:
          enabled: {type: boolean}
      server: *component
- <<: *argocd
  apiVersion: argoproj.io/v1alpha1
- apiVersion: argoproj.io/v1beta1
  kind: NamespaceManagement
  spec:
    type: object
    required: [managedBy]
    properties:
      managedBy: {type: string}
