"""`tenantry access`: who from outside a namespace can act in it, and whether that was agreed.

`reading` lists the cluster's RBAC once, and is the only module here that does I/O. It returns `bindings`, each with
its role's rules, and `agreement` says of each whether both sides stand behind it at this moment. `question` decides
which rules count, with the `catalog` of what is namespaced, and `answers` turns the bindings that are left into rows.

Only RBAC is followed. A question gets exactly the authorizer's answer. With none, the few cluster-scoped rights that
lead into every namespace count too.
"""
