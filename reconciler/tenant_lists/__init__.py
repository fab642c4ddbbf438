"""A manager's list of its tenants, with the restarts and the status that follow from it.

The log proposes each change to a list, and `roster` has the cluster confirm it. `cluster_secrets` and `config_maps`
then write the two sorts of list, once for many changes. Start with `reconciler`. `manager_changes` triggers a changed
manager's tenants.
"""
