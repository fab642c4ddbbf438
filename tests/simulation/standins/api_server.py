"""The API server's paths, codes and watches, over `Objects`."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

import orjson

from tests.simulation.standins import authorizer
from tests.simulation.standins.objects import RESOURCES, Objects, Refusal

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_SERVED = ["get", "list", "watch", *_VERBS.values()]
_ROOTS = ("/api", "/apis", "/version")
_REVIEWS = ("subjectaccessreviews", "localsubjectaccessreviews")


class Request(NamedTuple):
    verb: str
    api_version: str
    plural: str | None
    """None for discovery."""
    namespace: str | None
    name: str | None
    subresource: str | None
    query: dict

    @property
    def place(self):
        """The namespace whose RBAC applies. A Namespace counts as inside itself."""
        return self.name if self.plural == "namespaces" else self.namespace

    @property
    def is_write(self):
        return self.verb in _VERBS.values() and "dryRun" not in self.query and self.plural not in _REVIEWS


@lru_cache(maxsize=4096)
def parse(method, target):
    path, _, text = target.partition("?")
    parts, query = [unquote(part) for part in path.strip("/").split("/")], dict(parse_qsl(text))
    start = 3 if parts[0] == "apis" else 2
    api_version, rest = "/".join(parts[1:start]) or path, parts[start:]
    watches = rest[:1] == ["watch"] or query.get("watch") == "true"
    rest = rest[1:] if rest[:1] == ["watch"] else rest
    namespace = None
    if len(rest) > 2 and rest[0] == "namespaces" and rest[2] != "status":
        namespace, rest = rest[1], rest[2:]
    plural, name, subresource = (*rest, None, None, None)[:3]
    verb = _VERBS.get(method) or ("watch" if watches else "get" if name or not plural else "list")
    return Request(verb, api_version, plural, namespace, name, subresource, query)


def _group(api_version):
    group, _, version = api_version.rpartition("/")
    resources = [
        {"resource": plural, "responseKind": {"kind": found.kind}, "verbs": _SERVED}
        | {"scope": "Namespaced" if found.namespaced else "Cluster"}
        for plural, found in RESOURCES.items()
        if found.api_version == api_version
    ]
    return {"metadata": {"name": group}, "versions": [{"version": version, "resources": resources}]}


def _selected(request, body):
    metadata = body["metadata"]
    if request.namespace not in (None, metadata.get("namespace")) or request.name not in (None, metadata["name"]):
        return False
    labels = metadata.get("labels", {})
    terms = (term.partition("=") for term in request.query.get("labelSelector", "").split(",") if term)
    return all(labels.get(key) == value if equals else key in labels for key, equals, value in terms)


class Watch:
    """Hands each event to `receive`, and None at the end."""

    def __init__(self, server, request):
        self._server, self.request, self._receive = server, request, None

    def start(self, receive):
        server, request, self._receive = self._server, self.request, receive
        version = int(request.query.get("resourceVersion") or 0)
        if 0 < version < server.oldest_version:
            receive({"type": "ERROR", "object": Refusal(410, "Expired", "too old resource version").status})
            receive(None)
            return
        if version:
            for change in server.changes[version - server.oldest_version :]:
                if change.plural == request.plural:
                    self.tell(change)
        else:
            for body in server.objects.list(request.plural, request.namespace):
                if _selected(request, body):
                    receive({"type": "ADDED", "object": body})
        server.watches[request.plural][self] = None
        server.loop.after(int(request.query.get("timeoutSeconds", 1800)), self._time_out)

    def tell(self, change):
        was, is_now = (body is not None and _selected(self.request, body) for body in (change.old, change.new))
        if is_now:
            self._receive({"type": "MODIFIED" if was else "ADDED", "object": change.new})
        elif was:
            metadata = change.old["metadata"] | {"resourceVersion": str(change.version)}
            self._receive({"type": "DELETED", "object": change.old | {"metadata": metadata}})

    def close(self):
        self._server.watches[self.request.plural].pop(self, None)

    def _time_out(self):
        if self in self._server.watches[self.request.plural]:
            self.close()
            version = str(self._server.objects.version)
            self._receive({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version}}})
            self._receive(None)


class ApiServer:
    def __init__(self, loop, clock):
        self.loop, self.objects = loop, Objects(loop, clock)
        self.watches = {plural: {} for plural in RESOURCES}
        self.changes, self.oldest_version = [], self.objects.version
        self.objects.listeners.append(self._changed)

    def compact(self):
        """From now on, a watch from an earlier version gets 410."""
        self.changes, self.oldest_version = [], self.objects.version

    def handle(self, request, data, account=None):
        """The status code, and a body or a Watch. With no ServiceAccount, the caller is a cluster admin."""
        body = data and orjson.loads(data)
        if request.plural == "selfsubjectaccessreviews":
            user, groups = authorizer.identity(account) if account else ("admin", [authorizer.MASTERS])
            return 201, body | {"status": self._review(body["spec"] | {"user": user, "groups": groups})}
        try:
            if account and request.plural:
                self._authorize(request, account)
            return 201 if request.verb == "create" else 200, self._answer(request, body)
        except Refusal as refusal:
            return refusal.code, refusal.status

    def _authorize(self, request, account):
        user, groups = authorizer.identity(account)
        group, resource = request.api_version.rpartition("/")[0], request.plural
        resource += f"/{request.subresource}" if request.subresource else ""
        asked = request.verb, group, resource, request.place, request.name
        if not authorizer.review(self.objects, user, groups, *asked)["allowed"]:
            message = f'{request.plural} is forbidden: User "{user}" cannot {request.verb} resource "{resource}"'
            raise Refusal(403, "Forbidden", message)

    def _answer(self, request, body):
        verb, api_version, plural, namespace, name, subresource, query = request
        objects, by = self.objects, query.get("fieldManager", "tenantry")
        if plural is None:
            return self._discover(api_version)
        if plural in _REVIEWS:
            return body | {"status": self._review(body["spec"])}
        if plural not in RESOURCES or RESOURCES[plural].api_version != api_version:
            raise Refusal(404, "NotFound", "the server could not find the requested resource")
        match verb:
            case "get":
                return objects.get(plural, namespace, name)
            case "list":
                return self._list(request)
            case "watch":
                return Watch(self, request)
            case "create":
                return objects.create(plural, namespace, body, by, dry_run="dryRun" in query)
            case "update":
                return objects.replace(plural, namespace, name, body, by, status=subresource == "status")
            case "patch":
                return objects.patch(plural, namespace, name, body, by, status=subresource == "status")
        held = objects.delete(plural, namespace, name, (body or {}).get("preconditions"))
        return held or {"kind": "Status", "status": "Success", "metadata": {}}

    def _list(self, request):
        """Always in one page, as a server may answer whatever the limit."""
        items = [body for body in self.objects.list(request.plural, request.namespace) if _selected(request, body)]
        if not RESOURCES[request.plural].custom:
            items = [{key: body[key] for key in body if key not in ("apiVersion", "kind")} for body in items]
        return {"metadata": {"resourceVersion": str(self.objects.version)}, "items": items}

    def _discover(self, api_version):
        if api_version in _ROOTS:
            versions = {found.api_version for found in RESOURCES.values()}
            ours = sorted(one for one in versions if ("/" in one) == (api_version == "/apis"))
            return {"major": "1", "kind": "APIGroupDiscoveryList", "items": list(map(_group, ours))}
        resources = [
            {"name": plural, "kind": found.kind, "namespaced": found.namespaced, "verbs": _SERVED}
            for plural, found in RESOURCES.items()
            if found.api_version == api_version
        ]
        if not resources:
            raise Refusal(404, "NotFound", "the server could not find the requested resource")
        return {"resources": resources}

    def _review(self, spec):
        asked = spec["resourceAttributes"]
        resource = "/".join(filter(None, (asked["resource"], asked.get("subresource"))))
        what = asked["verb"], asked.get("group", ""), resource, asked.get("namespace"), asked.get("name")
        return authorizer.review(self.objects, spec.get("user"), spec.get("groups", ()), *what)

    def _changed(self, change):
        self.changes.append(change)
        for watch in list(self.watches[change.plural]):
            watch.tell(change)
