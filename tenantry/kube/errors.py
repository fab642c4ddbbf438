"""Definite answers from the API server. A timeout, an outage or a 5xx raises `Unavailable` instead."""

from tenantry.model.errors import TenantryError, Unavailable


class ApiError(TenantryError):
    """The API server understood the request, and refused it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Forbidden(ApiError):
    """403. Never the same as "no objects"."""


class Denied(ApiError):
    """An admission webhook, policy or quota refused a write. No right would help. A webhook picks the status."""


class NotFound(ApiError):
    """404 for an object, or for its namespace."""


class NotServed(ApiError):
    """404 for the path itself: the kind's CRD is not installed."""


class OtherVersion(TenantryError):
    """The kind is served, but not in the version that Tenantry reads. Its objects may well exist."""


class Conflict(ApiError):
    """409: the object exists already, or has changed since it was read."""


class Expired(ApiError):
    """410: the resourceVersion is too old, and only a new list helps."""


def is_passing(error: BaseException) -> bool:
    """Whether trying again soon is likely to help, with nothing for anyone to mend."""
    return isinstance(error, Unavailable | Conflict)
