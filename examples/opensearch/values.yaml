# Values for the OpenSearch operator's own chart, installed in search-system.
fullnameOverride: opensearch-operator
serviceAccount:
  name: opensearch-operator
# No cluster-wide rights.
useRoleBindings: true
manager:
  extraEnv:
    - name: WATCH_NAMESPACE
      valueFrom:
        configMapKeyRef:
          name: scope
          key: WATCH_NAMESPACE
  # The kubelet expands this.
  watchNamespace: "$(WATCH_NAMESPACE)"
