"""One module for each kind of object that Tenantry writes to the cluster.

An effect decides nothing. It writes one object, conditional on the version that was read, and compares what the API
server stored with what it sent. Start with `rbac`.
"""
