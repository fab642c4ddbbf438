"""The manifests that bear on access, checked as the API server would check them. `plan` sends it none."""

import difflib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tenantry.admin.installations import SETTINGS
from tenantry.admin.preview import files, schemas
from tenantry.admin.preview.documents import Document, lookalike
from tenantry.admin.preview.schemas import OPEN, Schema
from tenantry.kube.client import Body
from tenantry.model import marks
from tenantry.model.errors import UsageError
from tenantry.model.kinds import CLUSTER_ROLE, CLUSTER_ROLE_BINDING, MANAGER, NAMESPACE, ROLE, ROLE_BINDING, Kind
from tenantry.model.names import plain, quoted, some
from tenantry.model.shapes import as_text, metadata_of
from tenantry.reconciler.managers import registry

Address = tuple[str, str, str]
"""Kind, namespace and name. A Namespace is inside itself, and any other cluster-scoped object is inside ""."""
UNPLACED = "?"
"""The namespace of a Role or a RoleBinding that names none. Charts print many, and few of them matter."""

_CLUSTER_RBAC = (CLUSTER_ROLE, CLUSTER_ROLE_BINDING)
_RBAC = (ROLE, ROLE_BINDING, *_CLUSTER_RBAC)
# These make a controller apply other manifests, which `plan` cannot see.
_DEPLOYERS = re.compile(r"argoproj\.io/.*/Application(Set)?|.*\.fluxcd\.io/.*/(Kustomization|HelmRelease)")
_KIND_NAME = re.compile(r"[A-Za-z][-A-Za-z0-9]*")
_API_VERSION = re.compile(r"([-a-z0-9.]+/)?[-a-z0-9]+")
_NAME = {"type": "string", "maxLength": 253, "pattern": r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"}
_NAMESPACE_NAME = {"type": "string", "maxLength": 63, "pattern": r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}


@dataclass(frozen=True)
class Manifests:
    bodies: dict[Address, Body]
    """The objects that would be applied."""
    others: int = 0
    """How many objects were of other kinds."""
    deleted: dict[Address, Body] = field(default_factory=dict)
    base: dict[Address, Body] = field(default_factory=dict)
    """What was applied before."""
    unchecked: tuple[str, ...] = ()

    @property
    def addresses(self) -> list[Address]:
        return [*self.bodies, *self.deleted]

    @property
    def is_empty(self) -> bool:
        return not (self.bodies or self.others)

    def as_deleted(self) -> "Manifests":
        return replace(self, bodies={}, deleted=self.bodies)

    def since(self, base: "Manifests") -> "Manifests":
        """What the base has and these lack is deleted, as a GitOps tool that prunes would do."""
        deleted = {address: body for address, body in base.bodies.items() if address not in self.bodies}
        return replace(self, deleted=deleted, base=base.bodies, unchecked=(*self.unchecked, *base.unchecked))


def definitions() -> dict[Address, Kind]:
    """The CRDs of the managers and the consents. Deleting one deletes every object of its kind."""
    kinds = (side.kind for side in registry.sides().values())
    return {("CustomResourceDefinition", "", f"{kind.plural}.{kind.group}"): kind for kind in kinds}


def load(paths: Sequence[str], default_namespace: str | None, *, is_base: bool = False) -> Manifests:
    documents, skipped = files.read(paths)
    found = select(documents, default_namespace, is_base=is_base)
    return replace(found, unchecked=(*skipped, *found.unchecked))


def select(documents: Iterable[Document], default_namespace: str | None, *, is_base: bool = False) -> Manifests:
    """A bad object in a base is only noted: the change may be the very one that mends it."""
    bodies: dict[Address, Body] = {}
    others, unchecked, deployers = 0, [], []
    for document in documents:
        try:
            if not (kind := _kind(document)):
                address = document.value["kind"], "", as_text(metadata_of(document.value).get("name"))
                if address in definitions():
                    bodies[address] = {}
                else:
                    others += 1
                if _DEPLOYERS.fullmatch(f"{document.value['apiVersion']}/{address[0]}"):
                    deployers.append(f"{address[0]} {address[2]}")
                continue
            address, body = _checked(document, kind, default_namespace)
        except UsageError as error:
            if not is_base:
                raise
            unchecked.append(f"whether an object of the base is removed ({error})")
            continue
        if address[1] != UNPLACED and bodies.get(address, body) != body:
            unchecked.append(f"an earlier {kind.name} {address[2]}, which the one at {document.where()} replaces")
        bodies[address] = body
    unchecked += [f"what is deployed by {some(deployers)}"] if deployers else []
    return Manifests(bodies, others, unchecked=tuple(unchecked))


def _kind(document: Document) -> Kind | None:
    """None for a kind that does not bear on access. A misspelt kind or group of ours must not pass for one."""
    name, api_version = (as_text(document.value.get(key)) for key in ("kind", "apiVersion"))
    if not (name and api_version):
        raise document.error(f"this is not a Kubernetes object: it has no {'apiVersion' if name else 'kind'}")
    if api_version.startswith("kustomize.config.k8s.io/"):
        raise document.error("this is a kustomization: give what `kubectl kustomize FOLDER` prints for its folder")
    if not (_KIND_NAME.fullmatch(name) and _API_VERSION.fullmatch(api_version)):
        raise document.error(f"{quoted(name)} in {quoted(api_version)} cannot be a kind", ["kind"])
    group = api_version.rpartition("/")[0]
    sides = (side.kind for side in registry.sides().values())
    kinds = {kind.name.lower(): kind for kind in (NAMESPACE, *_RBAC, *sides)}
    for kind in (kinds[key] for key in difflib.get_close_matches(name.lower(), kinds, cutoff=0.85)):
        if name == kind.name and (api_version == kind.api_version or (api_version, name) in schemas.known()):
            return kind
        if _is_meant(kind, document, group):
            raise document.error(f"write apiVersion: {kind.api_version} and kind: {kind.name}", ["apiVersion"])
    if group == MANAGER.group:
        ours = " or ".join(kind.name for kind in kinds.values() if kind.group == MANAGER.group)
        raise document.error(f"{MANAGER.group} has no kind {quoted(name)}: write {ours}", ["kind"])
    return None


def _is_meant(kind: Kind, document: Document, group: str) -> bool:
    """Whether the document is a misspelt `kind`. Another project's Manager has a different group and spec."""
    ours, spec = kind.group, schemas.fields_of(kind).get("spec", {})
    if not (group and ours):
        return not group
    # "rbac" is in the name of many groups that have a Role of their own.
    if (spec and ours.partition(".")[0] in group) or difflib.get_close_matches(group, [ours], cutoff=0.85):
        return True
    return "required" in spec and not next(schemas.problems(document.value.get("spec"), spec), None)


def _schema(kind: Kind) -> Schema:
    texts = {"type": "object", "additionalProperties": {"type": "string"}}
    name = {"type": "string", "minLength": 1} if kind in _RBAC else _NAMESPACE_NAME if kind == NAMESPACE else _NAME
    metadata = {"name": name, "namespace": _NAMESPACE_NAME, "labels": texts}
    fields: Schema = {key: {} for key in ("apiVersion", "kind", "status")} | schemas.fields_of(kind)
    fields["metadata"] = {"type": "object", OPEN: True, "required": ["name"], "properties": metadata}
    return {"type": "object", "properties": fields}


def _checked(document: Document, kind: Kind, default_namespace: str | None) -> tuple[Address, Body]:
    body, fields = dict(document.value), schemas.fields_of(kind)
    if "spec" in fields and kind != NAMESPACE:
        document.refuse_repeated_keys(["spec"])
    # An absent part is checked as an empty one, so that the error names the field that is needed.
    body |= {key: body.get(key) or {} for key in ("metadata", "spec", "roleRef") if key in (*fields, "metadata")}
    metadata = body["metadata"]
    if isinstance(metadata, dict) and metadata.get("namespace") == "":
        del metadata["namespace"]
    if problem := next(schemas.problems(body, _schema(kind)), None):
        path = ".".join(map(str, problem.location))
        text = f"holds {odd}" if (odd := lookalike(path)) else problem.text
        raise document.error(f"{plain(path)} of this {kind.name} {text}", problem.location)
    name, labels = metadata["name"], metadata.get("labels") or {}
    if kind == NAMESPACE:
        return (kind.name, name, name), {"metadata": {"name": name, "labels": labels}}
    content = {key: body.get(key) for key in fields}
    if kind in _CLUSTER_RBAC:
        settings = {key: text for key, text in marks.annotations_of(body).items() if key == SETTINGS}
        return (kind.name, "", name), {"metadata": {"name": name, "labels": labels, "annotations": settings}, **content}
    if not (namespace := metadata.get("namespace") or default_namespace or (UNPLACED if kind in _RBAC else "")):
        raise document.error(f"{kind.name} {name} has no namespace: set metadata.namespace, or give -n", ["metadata"])
    return (kind.name, namespace, name), {"metadata": {"name": name, "namespace": namespace}, **content}


def applied(live: Body | None, manifest: Body, now: str, base: Body | None = None) -> Body:
    """The object after `kubectl apply`.

    Where that has left no record, the manifest's spec replaces the live one, and the labels of `base` are removed.
    """
    if live is None:
        return _merged({"metadata": {"creationTimestamp": now}}, manifest, {})
    try:
        last = json.loads(marks.annotations_of(live)[marks.LAST_APPLIED])
        last = {"spec": last.get("spec"), "metadata": {"labels": marks.labels_of(last)}}
    except (KeyError, ValueError, AttributeError):
        return _merged(live | {"spec": {}}, manifest, {"metadata": {"labels": marks.labels_of(base or {})}})
    return _merged(live, manifest, last)


def _merged(live: Any, new: Body, last: Any) -> Body:
    live, last = (side if isinstance(side, dict) else {} for side in (live, last))
    kept = {key: value for key, value in live.items() if key not in last}
    given = {
        key: _merged(live.get(key), value, last.get(key)) if isinstance(value, dict) else value
        for key, value in new.items()
    }
    return {key: value for key, value in (kept | given).items() if value is not None}
