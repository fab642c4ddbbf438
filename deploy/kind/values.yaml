manager:
  watchNamespace: [gitops, storefront]
tenancy:
  managerNamespaces: [gitops]
argocd:
  installCRDs: true
image:
  tag: kind
  pullPolicy: Never
