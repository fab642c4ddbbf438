"""From an object as the API server gives it to the facts about it. Watchers and workers read alike."""

from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from tenantry import authorship, marks
from tenantry.conditions import reports_of
from tenantry.facts import (
    NO_CLAIM,
    Ceiling,
    Claim,
    ConsentFacts,
    Facts,
    ManagerFacts,
    ManagerRef,
    NamespaceFacts,
    OwnedFacts,
    Requirement,
    WatchedFacts,
)
from tenantry.names import digest, plain
from tenantry.patterns import MAX_PATTERNS

Body = dict[str, Any]


def extract(kind: str, body: Body, installation: str) -> Facts | None:
    """None for an object that is none of this installation's business."""
    if kind == "Namespace":
        return namespace_facts(body)
    if kind in ("NamespaceManagement", "Consent"):
        return consent_facts(kind, body)
    if kind in ("ArgoCD", "Manager"):
        return manager_facts(kind, body)
    if kind in ("Role", "RoleBinding"):
        return owned_facts(kind, body, installation)
    return watched_facts(body)


def _identity(body: Body) -> Body:
    metadata = body["metadata"]
    return {
        "name": metadata["name"],
        "uid": metadata.get("uid", ""),
        "resource_version": metadata.get("resourceVersion", ""),
        "generation": metadata.get("generation", 0),
        "deleting": bool(metadata.get("deletionTimestamp")),
    }


def _texts(values: list[Any] | None) -> tuple[str, ...]:
    return tuple(plain(value, 320) for value in values or ())


def namespace_facts(body: Body) -> NamespaceFacts:
    annotations = marks.annotations_of(body)
    installation = annotations.get(marks.INSTALLATION)
    claim = NO_CLAIM
    if installation and marks.GRANTS in annotations:
        try:
            claim = Claim.model_validate_json(annotations[marks.GRANTS])
        except ValidationError:
            # A damaged claim proves nothing. The RBAC has marks of its own, and the claim is written anew.
            claim = NO_CLAIM
    author, labels = authorship.labels_set(body)
    if author and installation in (None, "", author) and not labels.items() <= claim.labels.items():
        # With the claim wiped, our label would pass for one set by hand, and outlive the consent.
        installation, claim = author, Claim(grants=claim.grants, labels=claim.labels | labels)
    return NamespaceFacts(
        **_identity(body),
        labels=marks.labels_of(body),
        installation=plain(installation, 63) if installation else None,
        claim=claim,
    )


def consent_facts(kind: str, body: Body) -> ConsentFacts:
    spec = body.get("spec") or {}
    common: Body = _identity(body) | {
        "created": body["metadata"].get("creationTimestamp") or "",
        "reports": reports_of(body),
    }
    if kind == "NamespaceManagement":
        named = ManagerRef(kind="ArgoCD", namespace=plain(spec.get("managedBy") or "", 64))
        return ConsentFacts(**common, kind="NamespaceManagement", manager=named)
    manager, ceiling = spec.get("manager") or {}, spec.get("ceiling")
    expires, problem = None, None
    if spec.get("expires") is not None:
        try:
            expires = datetime.fromisoformat(str(spec["expires"]).upper())
            expires = (expires if expires.tzinfo else expires.replace(tzinfo=UTC)).astimezone(UTC)
        except (ValueError, OverflowError):
            expires, problem = None, "spec.expires is not a time such as 2027-03-01T00:00:00Z"
    return ConsentFacts(
        **common,
        kind="Consent",
        manager=ManagerRef(
            kind="Manager",
            namespace=plain(manager.get("namespace") or "", 64),
            name=plain(manager.get("name") or "", 253),
        ),
        ceiling=None
        if ceiling is None
        else Ceiling(cluster_roles=_texts(ceiling.get("clusterRoles")), labels=_texts(ceiling.get("labels"))),
        expires=expires,
        problem=problem,
    )


def manager_facts(kind: str, body: Body) -> ManagerFacts:
    spec = body.get("spec") or {}
    fields = _argocd_fields(spec, body.get("status") or {}) if kind == "ArgoCD" else _manager_fields(spec)
    if len(fields["allow"]) + len(fields["deny"]) > MAX_PATTERNS:
        fields |= {"allow": (), "deny": (), "problem": f"it has more than {MAX_PATTERNS} patterns: shorten it"}
    for side in ("allow", "deny"):
        fields[side] = tuple(plain(pattern) for pattern in fields[side])
    return ManagerFacts.model_validate(
        _identity(body)
        | fields
        | {
            "kind": kind,
            "namespace": body["metadata"]["namespace"],
            "created": body["metadata"].get("creationTimestamp") or "",
        }
    )


def _argocd_fields(spec: Body, status: Body) -> Body:
    entries = spec.get("namespaceManagement") or []
    # A CRD with no schema lets anything through. Skipping an entry could skip a deny.
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        return {"allow": (), "deny": (), "problem": "it is not a list of {name, allowManagedBy}: correct it"}
    return {
        "allow": [entry.get("name", "") for entry in entries if entry.get("allowManagedBy") is True],
        "deny": [entry.get("name", "") for entry in entries if entry.get("allowManagedBy") is not True],
        "controller": _is_enabled(spec.get("controller")),
        "server": _is_enabled(spec.get("server")),
        "operated": bool(status.get("phase")),
    }


def _is_enabled(component: object) -> bool:
    return not (isinstance(component, dict) and component.get("enabled") is False)


def _manager_fields(spec: Body) -> Body:
    namespaces, publish = spec.get("namespaces") or {}, spec.get("publish") or {}
    # Taking the last entry out of `allow` must not widen it to all that the selector matches.
    selector = {} if namespaces.get("allow") == [] else namespaces.get("selector") or {}
    equal = [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in sorted((selector.get("matchLabels") or {}).items())
    ]
    return {
        "allow": namespaces.get("allow") or [],
        "deny": namespaces.get("deny") or [],
        "selector": [
            Requirement(
                key=plain(term["key"], 320), operator=plain(term["operator"]), values=_texts(term.get("values"))
            )
            for term in (*equal, *(selector.get("matchExpressions") or ()))
        ],
        "grants": [(plain(grant["serviceAccount"]), plain(grant["clusterRole"])) for grant in spec.get("grants") or ()],
        "label": plain(spec["label"], 320) if spec.get("label") else None,
        "config_map": publish.get("configMap"),
        "restart": _texts(publish.get("restart")),
    }


def owned_facts(kind: str, body: Body, installation: str) -> OwnedFacts | None:
    """None also for an emptied object that only a finalizer still holds, since it gives nothing."""
    facts = rbac_facts(kind, body, installation)
    return None if facts and facts.deleting and not _content(kind, body) else facts


def _content(kind: str, body: Body) -> list[Any]:
    return body.get("rules" if kind == "Role" else "subjects") or []


def rbac_facts(kind: str, body: Body, installation: str) -> OwnedFacts | None:
    if (marks.owner_of(body) or authorship.author_of(body)) != installation:
        return None
    annotations, role = marks.annotations_of(body), body.get("roleRef")
    marked = marks.labels_of(body).get(marks.INSTALLATION) == annotations.get(marks.INSTALLATION) == installation
    return OwnedFacts(
        **_identity(body),
        kind="Role" if kind == "Role" else "RoleBinding",
        manager=plain(annotations.get(marks.MANAGER, ""), 400),
        content=digest(_content(kind, body)),
        role=plain(f"{role['kind']}/{role['name']}", 400) if role else "",
        marked=marked and marks.MANAGER in annotations,
        adopted=marks.ADOPTED in annotations,
    )


def watched_facts(body: Body) -> WatchedFacts:
    # Items of a built-in list lack `kind` and `apiVersion`, which the same object has in a watch.
    content = {key: value for key, value in body.items() if key not in ("status", "kind", "apiVersion")}
    content["metadata"] = {
        key: value for key, value in body["metadata"].items() if key not in ("resourceVersion", "managedFields")
    }
    return WatchedFacts(**_identity(body), content=digest(content))
