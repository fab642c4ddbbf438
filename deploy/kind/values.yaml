manager:
  watchNamespace: [gitops, storefront]
tenancy:
  managerNamespaces: [gitops]
argocd:
  installCRDs: true
image:
  repository: tenantry
  tag: kind
  pullPolicy: Never
