# Apply this before the operator's chart: its Pod cannot start until Tenantry has made the ConfigMap.
apiVersion: v1
kind: Namespace
metadata:
  name: search-system
---
apiVersion: tenantry.dev/v1alpha1
kind: Manager
metadata:
  name: opensearch
  namespace: search-system
spec:
  namespaces:
    allow: ["team-*"]
    deny: [team-secret]
  grants:
    - serviceAccount: opensearch-operator
      clusterRole: opensearch-operator
  publish:
    configMap: scope
    # The chart's Deployment; in its older versions the name ends in -controller-manager.
    # It must opt in: kubectl -n search-system annotate deployment opensearch-operator tenantry.dev/restart=true
    restart: [opensearch-operator]
