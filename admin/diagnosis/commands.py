"""Writes the shell commands in a fix. `tenantry.process.pasting` later adds the caller's options to them."""

import json
import shlex
from typing import Any

import yaml

from tenantry.model.events import Terms
from tenantry.model.facts import ManagerRef
from tenantry.model.kinds import RBAC_KINDS
from tenantry.model.shapes import Body
from tenantry.reconciler.managers import registry

DOCTOR = "tenantry doctor"


def kubectl(*words: str) -> str:
    return shlex.join(["kubectl", *words])


def piped(manifest: dict[str, Any]) -> str:
    """The start of a command that takes a manifest. All its lines can be indented alike, unlike a here-document's."""
    text = yaml.safe_dump(manifest, sort_keys=False, default_flow_style=None, width=1000)
    return f"echo {shlex.quote(chr(10) + text.replace(chr(39) * 2, chr(34) * 2))} |"


def resource(kind: str) -> str:
    """The kind as kubectl takes it. The group is included, since other projects have a Manager too."""
    if kind in RBAC_KINDS:
        return RBAC_KINDS[kind].plural
    found = registry.sides()[kind].kind
    return f"{found.plural}.{found.group}"


def on(verb: str, kind: str, namespace: str, name: str, *words: str) -> str:
    if name.startswith("-"):  # RBAC may be called "--all".
        return kubectl(verb, f"{resource(kind)}/{name}", "-n", namespace, *words)
    return kubectl(verb, resource(kind), *filter(None, [name]), "-n", namespace, *words)


def patch(body: Any) -> tuple[str, ...]:
    return "--type", "json" if isinstance(body, list) else "merge", "-p", json.dumps(body, separators=(",", ":"))


def consent_to(manager: ManagerRef, namespace: str | None, name: str, terms: Terms) -> tuple[Body, str]:
    """The manifest of a consent, and the command that creates it."""
    kind = registry.kind_of(manager)
    manifest = kind.consent.manifest(name, namespace, spec=kind.naming(manager) | kind.bounding(terms))
    return manifest, f"{piped(manifest)} kubectl create -f -"
