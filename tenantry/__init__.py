"""Tenantry's public Python API: the names in `__all__`, and nothing else in any of its packages."""

from tenantry.handlers import Client, Handler, Resource, RunAgain, handler

__all__ = ["Client", "Handler", "Resource", "RunAgain", "handler"]
