"""The files that lead a controller to the proxy, and what the proxy remembers beside them.

A controller reads its kubeconfig once. So a proxy that restarts under it must come back with the same port, certificate
and token, and must know which caches the controller has. Those are kept in `<kubeconfig>.state`. It cannot
read the namespaces that have left or keep failing, so their objects as last seen are kept in `<kubeconfig>.left`.
"""

import os
import ssl
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from msgspec import json, msgpack

from tenantry.model.errors import TenantryError, UsageError
from tenantry.proxy.credential import NAME, Credential
from tenantry.proxy.holding import Part
from tenantry.proxy.holdings import Holdings, Seen
from tenantry.proxy.memory import Item, unpack
from tenantry.proxy.shapes import Form
from tenantry.proxy.target import Resource
from tenantry.proxy.view import View

# A sidecar's volume is memory too.
_LEFT_BYTES = 2**24
_SECRETS = Resource("/api/v1", "secrets")
_Saved = tuple[View, Form, str, dict[str, tuple[str, bytes]]]


@dataclass(frozen=True, repr=False)
class State:
    port: int
    credential: Credential
    readers: tuple[tuple[str, str], ...] = ()
    """The controller's caches, by key and resource. With `scope` and `settled`, they go to `Gate.expect`."""
    scope: tuple[str, ...] = ()
    settled: tuple[str, ...] = ()


class Files:
    def __init__(self, kubeconfig: Path, account: Path | None, *, is_shared: bool = False) -> None:
        """`account` is a folder for what a Pod has in /var/run/secrets/kubernetes.io/serviceaccount.

        If it `is_shared`, any user may read those three files, as in a Pod.
        """
        self.kubeconfig, self._account, self._account_mode = kubeconfig, account, 0o644 if is_shared else 0o600
        self.state, self._left = (kubeconfig.parent / f"{kubeconfig.name}.{end}" for end in ("state", "left"))
        self._written_state: State | None = None
        self._written_seen: list[Seen] | None = None

    def recall(self) -> State | None:
        """The state of an earlier proxy, if any. Raises UsageError if `publish` would replace someone else's file."""
        state = self._read_state()
        kubeconfig = _read(self.kubeconfig)
        if kubeconfig and f"\ncurrent-context: {NAME}\n".encode() not in kubeconfig:
            raise UsageError(f"--write-kubeconfig {self.kubeconfig} exists, and no proxy wrote it: name another path")
        if self._account:
            known = [state.credential.token, state.credential.certificate] if state else []
            for path in (self._account / "token", self._account / "ca.crt"):
                if _read(path) not in (b"", *map(str.encode, known)):
                    raise UsageError(f"{path} exists, and this proxy did not write it: name another folder")
        return state

    def publish(self, state: State, namespace: str | None) -> None:
        """Writes the files. The kubeconfig comes last, so that a script may wait for it."""
        self.remember(state)
        if self._account:
            texts = {"token": state.credential.token, "ca.crt": state.credential.certificate}
            for name, text in (texts | {"namespace": namespace or "default"}).items():
                _write(self._account / name, text.encode(), self._account_mode)
        _write(self.kubeconfig, state.credential.kubeconfig(state.port, namespace).encode())

    def remember(self, state: State) -> None:
        if state != self._written_state:
            _write(self.state, json.encode(state))
            self._written_state = state

    def remember_seen(self, unreadable: list[Seen]) -> None:
        """Raises a TenantryError if not all of it could be saved. Secrets are never written."""
        wanted = [seen for seen in unreadable if seen.view.resource != _SECRETS or not seen.items]
        sizes = accumulate(sum(len(item.packed) + 500 for item in seen.items.values()) + 500 for seen in wanted)
        fitting = [seen for seen, size in zip(wanted, sizes, strict=True) if size < _LEFT_BYTES]
        if fitting != self._written_seen and (fitting or self._left.exists()):
            _write(self._left, msgpack.encode(fitting, enc_hook=lambda item: (item.version, item.packed)))
            self._written_seen = fitting
        if len(fitting) < len(wanted):
            raise TenantryError(f"the objects of namespaces that left or fail take more than {_LEFT_BYTES >> 20} MiB")

    def recall_seen(self, holdings: Holdings, readers: Collection[str]) -> None:
        """Restores the saved objects of the views that the controller still caches. `readers` has their keys."""
        try:
            saved = msgpack.decode(data, type=list[_Saved]) if (data := _read(self._left)) else []
        except ValueError:
            raise UsageError(f"{self._left} is not a proxy's file: remove it, or name another path") from None
        views: dict[View, tuple[Form, dict[str, Part]]] = {}
        for view, form, namespace, packed in saved:
            items = {name: Item(version, unpack(data)) for name, (version, data) in packed.items()}
            views.setdefault(view, (form, {}))[1][namespace] = Part(items=items)
        for view, (form, parts) in views.items():
            if view.key in readers:
                holdings.restore(view, form, parts)

    def _read_state(self) -> State | None:
        if not (data := _read(self.state)):
            return None
        # Another user's file would give us a token that this user knows.
        if self.state.stat().st_uid != os.geteuid():
            raise UsageError(f"{self.state} belongs to another user: remove it, or name another path")
        try:
            state = json.decode(data, type=State)
            state.credential.server_context()
        except (ValueError, ssl.SSLError):
            raise UsageError(f"{self.state} is not a proxy's state: remove it, or name another path") from None
        return state


def _read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file: name another path")
        with path.open("rb") as file:
            return file.read(2**24)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise TenantryError(f"cannot read {path}: {error.strerror}") from error


def _write(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replaces the file atomically."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                os.fchmod(descriptor, mode)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise TenantryError(f"cannot write {path}: {error.strerror}") from error
