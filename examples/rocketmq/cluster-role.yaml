# What the operator may do in a namespace. Nothing binds it cluster-wide.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rocketmq-operator
rules:
  - apiGroups: [rocketmq.apache.org]
    resources: ["*"]
    verbs: &manage [create, delete, get, list, patch, update, watch]
  - apiGroups: [""]
    resources: [configmaps, pods, services]
    verbs: *manage
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: *manage
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, update]
