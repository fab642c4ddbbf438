"""The worker, which gives and takes back access.

Events only wake it. It decides from the present state, and acts only on what it has just read from the API server.

    runtime/       the lease, the projector and the dispatcher
    tenant/        one pass over one namespace
    tenant_lists/  a manager's list of its tenants
    checks/        whether a controller really has what was decided
    domain/        the decision itself, which is pure
    managers/      what differs between kinds of manager
    effects/       the writes
    handlers/      users' own operators

Read `domain` first, and then `tenant`.
"""
