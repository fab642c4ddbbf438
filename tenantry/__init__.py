"""Tenantry's public Python API: the names in `__all__` and in `tenantry.testing`, and nothing else.

The other modules here are what all of Tenantry's processes share. `extract` reduces an object to `facts`, `events`
wraps facts and outcomes for the log, and `kube` and `log` are the clients of the two servers. Start with `events`.
"""

from tenantry.handlers import Client, Handler, PermanentError, Resource, RunAgain, handler

__all__ = ["Client", "Handler", "PermanentError", "Resource", "RunAgain", "handler"]
