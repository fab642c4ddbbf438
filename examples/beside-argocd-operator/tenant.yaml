# argocd-operator takes its label as a full grant. Here Tenantry sets the label while both sides agree, and
# the operator does the rest. Leave ALLOW_NAMESPACE_MANAGEMENT_IN_NAMESPACE_SCOPED_INSTANCES off in the operator,
# create no NamespaceManagement objects, and start Tenantry with:
#
#   --argocd off --grantable-labels argocd.argoproj.io/managed-by --manager-namespaces gitops --remove-operator-leftovers
apiVersion: v1
kind: Namespace
metadata:
  name: gitops
---
apiVersion: v1
kind: Namespace
metadata:
  name: storefront
---
# In the namespace of the Argo CD instance, which becomes the label's value.
apiVersion: tenantry.dev/v1alpha1
kind: Manager
metadata:
  name: argocd
  namespace: gitops
spec:
  namespaces:
    allow: [storefront]
  label: argocd.argoproj.io/managed-by
---
apiVersion: tenantry.dev/v1alpha1
kind: Consent
metadata:
  name: argocd
  namespace: storefront
spec:
  manager:
    namespace: gitops
    name: argocd
