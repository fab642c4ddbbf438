# The fields that Tenantry reads in other projects' kinds, in the form of a CRD's schema.
- &argocd
  apiVersion: argoproj.io/v1beta1
  kind: ArgoCD
  fields:
    spec:
      type: object
      x-kubernetes-preserve-unknown-fields: true
      properties:
        namespaceManagement:
          type: array
          items:
            type: object
            required: [name, allowManagedBy]
            properties:
              name: {type: string}
              allowManagedBy: {type: boolean}
        controller: &component
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            enabled: {type: boolean}
        server: *component
        webTerminalEnabled: {type: boolean}
- <<: *argocd
  apiVersion: argoproj.io/v1alpha1
- apiVersion: argoproj.io/v1beta1
  kind: NamespaceManagement
  fields:
    spec:
      type: object
      required: [managedBy]
      properties:
        managedBy: {type: string}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  fields:
    rules: &rules
      type: array
      items:
        type: object
        required: [verbs]
        properties:
          verbs: &texts {type: array, items: {type: string}}
          apiGroups: *texts
          resources: *texts
          resourceNames: *texts
          nonResourceURLs: *texts
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  fields:
    rules: *rules
    aggregationRule:
      type: object
      properties:
        clusterRoleSelectors:
          type: array
          items:
            type: object
            properties:
              matchLabels: {type: object, additionalProperties: {type: string}}
              matchExpressions:
                type: array
                items:
                  type: object
                  required: [key, operator]
                  properties:
                    key: {type: string}
                    operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                    values: *texts
- &binding
  apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  fields:
    roleRef:
      type: object
      required: [kind, name]
      properties:
        apiGroup: {type: string}
        kind: {type: string, enum: [Role, ClusterRole]}
        name: {type: string, minLength: 1}
    subjects:
      type: array
      items:
        type: object
        required: [kind, name]
        properties:
          apiGroup: {type: string}
          kind: {type: string, enum: [ServiceAccount, User, Group]}
          name: {type: string, minLength: 1}
          namespace: {type: string}
- <<: *binding
  kind: ClusterRoleBinding
