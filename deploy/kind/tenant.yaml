# The two sides of one agreement. No Argo CD runs: the ArgoCD object only says whom to grant to.
apiVersion: argoproj.io/v1beta1
kind: ArgoCD
metadata:
  name: argocd
  namespace: gitops
spec:
  namespaceManagement:
    - name: storefront
      allowManagedBy: true
---
apiVersion: argoproj.io/v1beta1
kind: NamespaceManagement
metadata:
  name: storefront-team
  namespace: storefront
spec:
  managedBy: gitops
