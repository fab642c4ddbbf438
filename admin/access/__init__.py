"""`tenantry access`: who from outside a namespace can act in it, and whether that was agreed.

`reading` lists the cluster's RBAC once, and `as_tenant` asks the authorizer for a caller who may not. `agreement` asks
the worker's own `decide` whether both sides stand behind a binding. `question` reads a request, `powers` knows which
other requests give the same power, and `answers` picks the bindings that count. `access --at` uses the last three too.
`overview` counts by subject. `built_in` and `default_rbac` list what Kubernetes itself ships.
"""
