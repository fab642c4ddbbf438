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
kind: ArgoCD
metadata:
  name: argocd
  namespace: other-gitops
spec:
  namespaceManagement:
    - name: "*"
      allowManagedBy: true
