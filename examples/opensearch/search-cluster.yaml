# Operators before 3.0 know only the older group, opensearch.opster.io.
apiVersion: opensearch.org/v1
kind: OpenSearchCluster
metadata:
  name: logs
  namespace: team-logs
spec:
  general:
    serviceName: logs
    version: 3.1.0
  nodePools:
    - component: nodes
      replicas: 3
      roles: [cluster_manager, data]
