# What the operator may do in a tenant. Nothing binds it cluster-wide: Tenantry binds it in each tenant.
# The administrator applies it, and starts Tenantry with --grantable-cluster-roles opensearch-operator.
# Compare the rules with those of the chart version that you install.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: opensearch-operator
rules:
  # It still watches its older group, to migrate what it finds there.
  - apiGroups: [opensearch.org, opensearch.opster.io]
    resources: ["*"]
    verbs: &manage [create, delete, get, list, patch, update, watch]
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, pods, secrets, services]
    verbs: *manage
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch, update]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, statefulsets/status]
    verbs: *manage
  - apiGroups: [batch]
    resources: [jobs]
    verbs: *manage
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: *manage
  - apiGroups: [monitoring.coreos.com]
    resources: [servicemonitors]
    verbs: *manage
