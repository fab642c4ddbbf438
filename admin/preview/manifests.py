"""The manifests that bear on access, checked as the API server would check them. `plan` sends it none."""

import difflib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from admin.preview import schemas
from admin.preview.characters import odd_character
from admin.preview.documents import Document
from admin.preview.schemas import OPEN, Schema
from reconciler.managers import registry
from tenantry import marks
from tenantry.kinds import NAMESPACE, Kind
from tenantry.kube.client import Body
from tenantry.names import plain, quoted

Address = tuple[str, str, str]
"""Kind, namespace and name. A Namespace is inside itself."""

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_OWN_GROUP = "tenantry.dev"
_KIND_NAME = re.compile(r"[A-Za-z][-A-Za-z0-9]*")
_API_VERSION = re.compile(r"([-a-z0-9.]+/)?[-a-z0-9]+")
_NAME = {"type": "string", "maxLength": 253, "pattern": r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"}
_NAMESPACE_NAME = {"type": "string", "maxLength": 63, "pattern": r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}


@dataclass(frozen=True)
class Manifests:
    bodies: dict[Address, Body]
    others: int
    """How many objects were of other kinds."""


def select(documents: Iterable[Document], default_namespace: str | None) -> Manifests:
    bodies: dict[Address, Body] = {}
    origins: dict[Address, str] = {}
    others = 0
    for document in documents:
        if not (kind := _kind(document)):
            others += 1
            continue
        address, body = _checked(document, kind, default_namespace)
        if bodies.setdefault(address, body) != body:
            raise document.error(f"{kind.name} {address[2]} differs from the one at {origins[address]}: keep one")
        origins.setdefault(address, document.where())
    return Manifests(bodies, others)


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def _kind(document: Document) -> Kind | None:
    """None for a kind that does not bear on access. A misspelt kind or group of ours must not pass for one."""
    name, api_version = document.text("kind"), document.text("apiVersion")
    if not (name and api_version):
        raise document.error(f"this is not a Kubernetes object: it has no {'apiVersion' if name else 'kind'}")
    for field, text in (("kind", name), ("apiVersion", api_version)):
        if odd := odd_character(text):
            raise document.error(f"{field} holds {odd}", [field])
    if not (_KIND_NAME.fullmatch(name) and _API_VERSION.fullmatch(api_version)):
        raise document.error(f"{quoted(name)} in {quoted(api_version)} cannot be a kind", ["kind"])
    kinds = {kind.name.lower(): kind for kind in (NAMESPACE, *(side.kind for side in registry.sides().values()))}
    for kind in (kinds[key] for key in difflib.get_close_matches(name.lower(), kinds, cutoff=0.85)):
        if name == kind.name and (api_version == kind.api_version or (api_version, name) in schemas.specs()):
            return kind
        if _is_meant(kind, document, _group(api_version)):
            raise document.error(f"write apiVersion: {kind.api_version} and kind: {kind.name}", ["apiVersion"])
    if _group(api_version) == _OWN_GROUP:
        ours = " or ".join(kind.name for kind in kinds.values() if _group(kind.api_version) == _OWN_GROUP)
        raise document.error(f"{_OWN_GROUP} has no kind {quoted(name)}: write {ours}", ["kind"])
    return None


def _is_meant(kind: Kind, document: Document, group: str) -> bool:
    """Other projects have a Manager too, but not in a group like ours, nor with a spec just like ours."""
    ours, schema = _group(kind.api_version), schemas.spec_of(kind)
    if not (group and ours):
        return not group
    if ours.partition(".")[0] in group or difflib.get_close_matches(group, [ours], cutoff=0.8):
        return True
    return "required" in schema and not next(schemas.problems(document.value().get("spec"), schema), None)


def _schema(kind: Kind) -> Schema:
    metadata: Schema = {
        "name": _NAMESPACE_NAME if kind == NAMESPACE else _NAME,
        "namespace": _NAMESPACE_NAME,
        "labels": {"type": "object", "additionalProperties": {"type": "string"}},
    }
    fields: Schema = {key: {} for key in ("apiVersion", "kind", "status")}
    fields["metadata"] = {"type": "object", OPEN: True, "required": ["name"], "properties": metadata}
    return {"type": "object", "properties": fields | {"spec": schemas.spec_of(kind)}}


def _checked(document: Document, kind: Kind, default_namespace: str | None) -> tuple[Address, Body]:
    document.refuse_bad_keys(deep=True)
    body = document.value()
    metadata, spec = body.get("metadata") or {}, body.get("spec") or {}
    if isinstance(metadata, dict) and metadata.get("namespace") == "":
        del metadata["namespace"]
    if problem := next(schemas.problems(body | {"metadata": metadata, "spec": spec}, _schema(kind)), None):
        field = plain(".".join(map(str, problem.location)))
        raise document.error(f"{field} of this {kind.name} {problem.text}", problem.location)
    name = metadata["name"]
    if kind == NAMESPACE:
        return (kind.name, name, name), {"metadata": {"name": name, "labels": metadata.get("labels") or {}}}
    if not (namespace := metadata.get("namespace") or default_namespace):
        raise document.error(f"{kind.name} {name} has no namespace: set metadata.namespace, or give -n", ["metadata"])
    return (kind.name, namespace, name), {"metadata": {"name": name, "namespace": namespace}, "spec": spec}


def applied(live: Body | None, manifest: Body, now: str) -> Body:
    """The object after `kubectl apply`. Where that has left no record, the manifest's spec replaces the live one."""
    if live is None:
        return _merged({"metadata": {"creationTimestamp": now}}, manifest, {})
    try:
        last = json.loads(marks.annotations_of(live)[_LAST_APPLIED])
        last = {"spec": last.get("spec"), "metadata": {"labels": marks.labels_of(last)}}
    except (KeyError, ValueError, AttributeError):
        return _merged(live | {"spec": {}}, manifest, {})
    return _merged(live, manifest, last)


def _merged(live: Any, new: Body, last: Any) -> Body:
    live, last = (side if isinstance(side, dict) else {} for side in (live, last))
    kept = {key: value for key, value in live.items() if key not in last}
    given = {
        key: _merged(live.get(key), value, last.get(key)) if isinstance(value, dict) else value
        for key, value in new.items()
    }
    return {key: value for key, value in (kept | given).items() if value is not None}
