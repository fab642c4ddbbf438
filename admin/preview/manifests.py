"""The manifests that bear on access, checked as the API server would check them. `plan` sends it none."""

import difflib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from admin.preview.documents import Document
from tenantry import marks
from tenantry.facts import NamespaceName
from tenantry.kinds import ARGOCD, CONSENT, MANAGER, NAMESPACE, NAMESPACE_MANAGEMENT
from tenantry.kube.client import Body
from tenantry.names import plain, quoted

Address = tuple[str, str, str]
"""Kind, namespace and name. A Namespace is inside itself."""

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_KIND_NAME = re.compile(r"[A-Za-z][-A-Za-z0-9]*")
_API_VERSION = re.compile(r"([-a-z0-9.]+/)?[-a-z0-9]+")
_Name = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
_Text = Annotated[str, Field(min_length=1, max_length=317)]


class _Closed(BaseModel):
    """A misspelt `deny` or `ceiling` must not pass for none."""

    model_config = ConfigDict(strict=True, extra="forbid", alias_generator=to_camel)


class _Open(_Closed):
    model_config = ConfigDict(extra="ignore")


class _Metadata(_Open):
    name: _Name
    namespace: NamespaceName | Literal[""] | None = None


class _NamespaceMetadata(_Open):
    name: NamespaceName
    labels: dict[str, str | None] | None = None


class _Entry(_Closed):
    name: str
    allow_managed_by: bool


class _Component(_Open):
    enabled: bool | None = None


class _ArgoCD(_Open):
    namespace_management: list[_Entry] | None = None
    controller: _Component | None = None
    server: _Component | None = None


class _NamespaceManagement(_Closed):
    managed_by: str


class _Term(_Closed):
    key: _Text
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] | None = None

    @model_validator(mode="after")
    def _has_values_if_it_needs_them(self) -> Self:
        if (self.operator in ("In", "NotIn")) != bool(self.values):
            raise ValueError("In and NotIn need values; Exists and DoesNotExist take none")
        return self


class _Selector(_Closed):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Term] | None = None


class _Namespaces(_Closed):
    allow: list[_Text] | None = None
    deny: list[_Text] | None = None
    selector: _Selector | None = None


class _Grant(_Closed):
    service_account: _Name
    cluster_role: _Text


class _Publish(_Closed):
    config_map: _Name
    restart: list[_Name] | None = None


class _Manager(_Closed):
    namespaces: _Namespaces
    grants: list[_Grant] | None = None
    label: _Text | None = None
    publish: _Publish | None = None


class _Named(_Closed):
    namespace: NamespaceName
    name: _Name


class _Ceiling(_Closed):
    cluster_roles: list[_Text] | None = None
    labels: list[_Text] | None = None


class _Consent(_Closed):
    manager: _Named
    ceiling: _Ceiling | None = None
    expires: Annotated[AwareDatetime, Field(strict=False)] | None = None


_SPECS: dict[str, type[BaseModel]] = {
    NAMESPACE.name: _Open,
    ARGOCD.name: _ArgoCD,
    NAMESPACE_MANAGEMENT.name: _NamespaceManagement,
    MANAGER.name: _Manager,
    CONSENT.name: _Consent,
}
_KINDS = {kind.name.lower(): kind for kind in (NAMESPACE, ARGOCD, NAMESPACE_MANAGEMENT, MANAGER, CONSENT)}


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
            raise document.error(f"{kind} {address[2]} differs from the one at {origins[address]}: keep one")
        origins.setdefault(address, document.where())
    return Manifests(bodies, others)


def _kind(document: Document) -> str | None:
    name, api_version = document.text("kind"), document.text("apiVersion")
    if not (name and api_version):
        raise document.error(f"this is not a Kubernetes object: it has no {'apiVersion' if name else 'kind'}")
    if not (_KIND_NAME.fullmatch(name) and _API_VERSION.fullmatch(api_version)):
        raise document.error(f"{quoted(name)} in {quoted(api_version)} cannot be a kind", ["kind"])
    # A misspelt kind of ours must not pass for one that does not matter.
    group = api_version.rpartition("/")[0]
    ours = {key: kind for key, kind in _KINDS.items() if kind.api_version.rpartition("/")[0] == group}
    kind = next((ours[key] for key in difflib.get_close_matches(name.lower(), ours, 1, 0.85)), None)
    if kind is None:
        if group == "tenantry.dev":
            raise document.error(f"tenantry.dev has no kind {quoted(name)}: write Manager or Consent", ["kind"])
        return None
    # An ArgoCD is also served as v1alpha1, with the same fields where we read.
    if name != kind.name or (api_version != kind.api_version and (kind, api_version) != (ARGOCD, f"{group}/v1alpha1")):
        raise document.error(f"write apiVersion: {kind.api_version} and kind: {kind.name}", ["apiVersion"])
    return name


def _checked(document: Document, kind: str, default_namespace: str | None) -> tuple[Address, Body]:
    document.refuse_repeated_keys(deep=True)
    body = document.value()
    metadata, spec = body.get("metadata") or {}, body.get("spec") or {}
    models = {"metadata": _NamespaceMetadata if kind == NAMESPACE.name else _Metadata, "spec": _SPECS[kind]}
    for part, value in (("metadata", metadata), ("spec", spec)):
        try:
            models[part].model_validate(value)
        except ValidationError as error:
            # A misspelt field also leaves one missing, and it is the misspelt one that has a line.
            first = min(error.errors(), key=lambda found: found["type"] == "missing")
            location = [part, *(step for step in first["loc"] if not str(step).startswith("constrained-"))]
            problem = _PROBLEMS.get(first["type"], f"is not valid: {first['msg']}")
            raise document.error(f"{plain('.'.join(map(str, location)))} of this {kind} {problem}", location) from None
    name = metadata["name"]
    if kind == NAMESPACE.name:
        return (kind, name, name), {"metadata": {"name": name, "labels": metadata.get("labels") or {}}}
    if not (namespace := metadata.get("namespace") or default_namespace):
        raise document.error(f"{kind} {name} has no namespace: set metadata.namespace, or give -n", ["metadata"])
    return (kind, namespace, name), {"metadata": {"name": name, "namespace": namespace}, "spec": spec}


_PROBLEMS = {
    "missing": "is missing",
    "extra_forbidden": "is not a known field",
    "string_type": "must be text: put it in quotes",
    "string_pattern_mismatch": "is not a valid name",
    "bool_type": "must be true or false",
    "list_type": "must be a list",
    "model_type": "must be a mapping",
    "dict_type": "must be a mapping",
}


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
