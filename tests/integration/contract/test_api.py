"""What the simulator relies on in an API server, seen through Tenantry's own client."""

import asyncio
import itertools
from datetime import datetime

import pytest

from tenantry.kube import discovery
from tenantry.kube.catalog import read_catalog
from tenantry.kube.client import MERGE_PATCH
from tenantry.kube.errors import ApiError, Conflict, Forbidden, NotFound, NotServed
from tenantry.model import authorship, marks
from tenantry.model.kinds import ARGOCD, CONFIG_MAP, CONSENT, MANAGER, NAMESPACE, ROLE, ROLE_BINDING, SECRET, Kind
from tenantry.model.rules import Request
from tenantry.process.clock import SYSTEM_CLOCK
from tenantry.reconciler.checks.inspector import Inspector
from tenantry.reconciler.domain.policy import Policy
from tests.support import manifests as m

REVIEW = Kind("authorization.k8s.io/v1", "LocalSubjectAccessReview", "localsubjectaccessreviews")
READ = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}]


def named(name, **metadata):
    return {"metadata": {"name": name, **metadata}}


def binding(name, role, home, **metadata):
    return named(name, **metadata) | {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": "robot", "namespace": home}],
    }


def version(body):
    return body["metadata"]["resourceVersion"]


async def merge(kube, kind, namespace, name, patch, **query):
    return await kube.request("PATCH", kind.path(namespace, name), patch, query=query, content_type=MERGE_PATCH)


async def until(condition):
    async with asyncio.timeout(60):
        while not (found := await condition()):
            await asyncio.sleep(0.1)
    return found


async def changes(kube, path, count, **query):
    seen = []
    async with kube.watch(path, query, 30) as stream:
        while len(seen) < count:
            seen += [event for event in await stream.read() if event["type"] != "BOOKMARK"]
    return seen


async def review(kube, namespace, verb):
    attributes = {"namespace": namespace, "verb": verb, "group": "", "resource": "configmaps"}
    spec = {"user": f"system:serviceaccount:{namespace}:robot", "resourceAttributes": attributes}
    return (await kube.create(REVIEW, namespace, {"metadata": {"namespace": namespace}, "spec": spec}))["status"]


def test_a_missing_object_namespace_and_kind_are_told_apart(api):
    async def check(kube, name, _):
        assert await kube.get(NAMESPACE, None, name) is None
        assert await kube.items(CONSENT, name) == []
        with pytest.raises(NotFound):
            await kube.create(CONFIG_MAP, name, named("one"))
        unknown = Kind("unknown.example/v1", "Thing", "things")
        with pytest.raises(NotServed):
            await kube.items(unknown, name)
        assert not await discovery.is_served(kube, unknown)
        assert await discovery.resolve(kube, str(ARGOCD)) == ARGOCD
        await discovery.check_server(kube)
        catalog, broken = await read_catalog(kube)
        found = [
            (one.kind.name, one.is_namespaced) for name in ("namespaces", "argocds") for one in catalog.named(name)
        ]
        assert (found, broken) == ([("Namespace", False), ("ArgoCD", True)], [])

    api(check)


def test_writes_are_conditional_and_one_that_changes_nothing_is_none(api):
    async def check(kube, name, _):
        await kube.create(NAMESPACE, None, named(name))
        await kube.request("POST", CONFIG_MAP.path(name), named("one"), query={"dryRun": "All"})
        first = await kube.create(CONFIG_MAP, name, named("one", labels={"a": "1"}) | {"data": {"x": "1", "y": "2"}})
        with pytest.raises(Conflict):
            await kube.create(CONFIG_MAP, name, named("one"))
        assert version(await kube.patch(CONFIG_MAP, name, "one", version(first), {"data": {"x": "1"}})) == version(
            first
        )
        patch = {"metadata": {"labels": {"a": None}}, "data": {"x": None}}
        second = await kube.patch(CONFIG_MAP, name, "one", version(first), patch)
        assert (second["data"], second["metadata"].get("labels")) == ({"y": "2"}, None)
        assert int(version(second)) > int(version(first))
        with pytest.raises(Conflict):
            await kube.patch(CONFIG_MAP, name, "one", version(first), {"data": {"x": "3"}})
        assert await kube.delete(CONFIG_MAP, name, "one", first["metadata"]["uid"]) is None
        with pytest.raises(NotFound):
            await kube.patch(CONFIG_MAP, name, "one", version(second), {})
        await kube.create(CONFIG_MAP, name, named("one"))
        with pytest.raises(Conflict):
            await kube.delete(CONFIG_MAP, name, "one", first["metadata"]["uid"])

    api(check)


def test_built_in_kinds_have_their_quirks(api):
    async def check(kube, name, _):
        made = await kube.create(NAMESPACE, None, named(name))
        assert made["metadata"]["labels"] == {"kubernetes.io/metadata.name": name}
        secret = await kube.create(SECRET, name, named("one") | {"stringData": {"key": "text"}})
        assert (secret["data"], "stringData" in secret) == ({"key": "dGV4dA=="}, False)
        await kube.create(ROLE, name, named("b", labels={"ours": "yes"}))
        await kube.create(ROLE, name, named("a", labels={"ours": "no"}))
        roles = await kube.items(ROLE, name)
        assert [(one["metadata"]["name"], one["rules"], "kind" in one) for one in roles] == [
            ("a", None, False),
            ("b", None, False),
        ]
        assert await kube.items(ROLE, name, "ours=yes") == roles[1:]
        await kube.create(ROLE_BINDING, name, binding("one", "a", name))
        with pytest.raises(ApiError, match="cannot change roleRef") as refusal:
            await merge(kube, ROLE_BINDING, name, "one", {"roleRef": {"name": "b"}})
        assert refusal.value.status == 422

    api(check)


@pytest.mark.parametrize("kind", [CONSENT, MANAGER], ids=["Consent", "Manager"])
def test_status_is_apart_from_the_generation(api, kind):
    async def check(kube, name, _):
        await kube.create(NAMESPACE, None, named(name))
        first, second = (
            m.consent(name, text, name="one") if kind == CONSENT else m.manager(name, text, name="one", label="a")
            for text in ("a", "b")
        )
        made = await kube.create(kind, name, first)
        default, *others = made["status"]["conditions"]
        assert [(one["type"], one["status"]) for one in others] == [("Confined", "Unknown")] * (kind != CONSENT)
        assert (made["metadata"]["generation"], default["status"], default["reason"]) == (1, "Unknown", "NotSeen")
        status = {"conditions": [default | {"status": "True"}], "observedGeneration": 1}
        told = await kube.patch(kind, name, "one", version(made), {"status": status, "spec": second["spec"]}, "status")
        assert (told["metadata"]["generation"], told["spec"], told["status"]) == (1, first["spec"], status)
        edited = await merge(kube, kind, name, "one", {"spec": second["spec"], "status": made["status"]})
        assert (edited["metadata"]["generation"], edited["status"]) == (2, status)
        labelled = await merge(kube, kind, name, "one", {"metadata": {"labels": {"a": "1"}}})
        assert labelled["metadata"]["generation"] == 2
        assert await kube.items(kind, name) == [labelled]
        await kube.delete(kind, name, "one", made["metadata"]["uid"])

    api(check)


def test_a_watch_resumes_from_a_version_and_follows_its_selector(api):
    async def check(kube, name, _):
        await kube.create(NAMESPACE, None, named(name))
        start = version(await kube.request("GET", CONFIG_MAP.path(name)))
        await kube.create(CONFIG_MAP, name, named("other"))
        written = [await kube.create(CONFIG_MAP, name, named("one", labels={"ours": "yes"}))]
        for patch in ({"data": {"x": "1"}}, *({"metadata": {"labels": {"ours": text}}} for text in (None, "yes"))):
            written.append(await merge(kube, CONFIG_MAP, name, "one", patch))
        await kube.delete(CONFIG_MAP, name, "one", written[0]["metadata"]["uid"])
        seen = await changes(kube, CONFIG_MAP.path(name), 5, resourceVersion=start, labelSelector="ours=yes")
        assert [event["type"] for event in seen] == ["ADDED", "MODIFIED", "DELETED", "ADDED", "DELETED"]
        assert [version(event["object"]) for event in seen[:4]] == [version(body) for body in written]
        assert int(version(seen[4]["object"])) > int(version(written[3]))

    api(check)


def test_a_watch_of_one_namespace_begins_with_it_and_ends_on_time(api):
    async def check(kube, name, _):
        await kube.create(NAMESPACE, None, named(name))
        seen = []
        async with kube.watch(f"/api/v1/watch/namespaces/{name}", {}, 1) as stream:
            while arrived := await stream.read():
                seen += [event for event in arrived if event["type"] != "BOOKMARK"]
        assert [(event["type"], event["object"]["metadata"]["name"]) for event in seen] == [("ADDED", name)]

    api(check)


def test_whoever_changes_a_field_is_recorded_as_its_manager(api):
    async def check(kube, name, _):
        await kube.create(NAMESPACE, None, named(name))
        ours = authorship.signed("ours")
        labelled = await merge(kube, NAMESPACE, None, name, {"metadata": {"labels": {"a": "1", "b": "1"}}}, **ours)
        assert authorship.claimants(labelled) == {"ours": {"a": "1", "b": "1"}}
        edited = await merge(kube, NAMESPACE, None, name, {"metadata": {"labels": {"a": "2", "b": "1"}}})
        assert authorship.claimants(edited) == {"ours": {"b": "1"}}
        await kube.request("POST", ROLE.path(name), named("one", labels={"a": "1"}) | {"rules": READ}, query=ours)
        assert authorship.author_of(await merge(kube, ROLE, name, "one", {"metadata": {"labels": None}})) == "ours"
        assert authorship.author_of(await merge(kube, ROLE, name, "one", {"rules": READ * 2})) is None

    api(check)


def test_the_record_of_a_field_manager_has_the_time_of_its_last_change(api):
    async def check(kube, name, _):
        created = await kube.create(NAMESPACE, None, named(name))

        async def claim(text):
            patch = {"metadata": {"annotations": {marks.GRANTS: text}}}
            return authorship.claim_written_at(await merge(kube, NAMESPACE, None, name, patch, **ours))

        async def changes_later():
            return await claim(str(next(texts))) > first

        ours, texts = authorship.signed("ours"), itertools.count()
        first = await claim("first")
        assert first >= datetime.fromisoformat(created["metadata"]["creationTimestamp"])
        await until(changes_later)

    api(check)


def test_the_authorizer_follows_bindings_and_names_them(api):
    async def check(kube, name, connect):
        await kube.create(NAMESPACE, None, named(name))
        robot = await connect(f"{name}/robot")
        with pytest.raises(Forbidden):
            await robot.items(CONFIG_MAP, name)
        assert await review(kube, name, "get") == {"allowed": False}

        async def reason():
            return (await review(kube, name, "get")).get("reason")

        async def allowed():
            return (await review(kube, name, "get"))["allowed"]

        await kube.create(ROLE_BINDING, name, binding("one", "reader", name))
        assert await until(reason) == 'RBAC: role.rbac.authorization.k8s.io "reader" not found'
        await kube.create(ROLE, name, named("reader") | {"rules": READ})
        await until(allowed)
        by = f'RoleBinding "one/{name}" of Role "reader" to ServiceAccount "robot/{name}"'
        assert await reason() == f"RBAC: allowed by {by}"
        assert not (await review(kube, name, "delete"))["allowed"]
        assert await robot.items(CONFIG_MAP, name, "none=such") == []
        with pytest.raises(Forbidden):
            await robot.items(CONFIG_MAP, None)

        inspector, account = Inspector(kube, Policy(), SYSTEM_CLOCK), f"{name}/robot"
        allowed_by = await inspector.allowed(account, Request("get", "", "configmaps"), name)
        assert allowed_by.key[1:] == ("RoleBinding", "one", "Role/reader")
        for role in ("lost:a", "lost:b"):
            dangling = binding(role, role, name)
            await kube.create(ROLE_BINDING, name, dangling | {"roleRef": dangling["roleRef"] | {"kind": "ClusterRole"}})

        async def both_are_missing():
            return await inspector.missing_cluster_roles(account, name) == {"lost:a", "lost:b"}

        await until(both_are_missing)

    api(check)


def test_finalizers_keep_a_binding_in_force_and_its_namespace_terminating(api):
    async def check(kube, name, _):
        namespace = await kube.create(NAMESPACE, None, named(name))
        hold = {"finalizers": ["example.com/hold"]}
        await kube.create(ROLE, name, named("reader", **hold) | {"rules": READ})
        await kube.create(ROLE_BINDING, name, binding("held", "reader", name))
        await kube.create(CONFIG_MAP, name, named("free"))
        await kube.delete(NAMESPACE, None, name, namespace["metadata"]["uid"])
        ending = await kube.get(NAMESPACE, None, name)
        assert (ending["status"]["phase"], "deletionTimestamp" in ending["metadata"]) == ("Terminating", True)
        await merge(kube, ROLE_BINDING, name, "held", {"metadata": hold})

        async def remaining():
            conditions = (await kube.get(NAMESPACE, None, name))["status"].get("conditions", ())
            return [one["message"] for one in conditions if one["type"] == "NamespaceFinalizersRemaining"]

        async def gone():
            return await kube.get(NAMESPACE, None, name) is None

        assert "example.com/hold in 2 resource instances" in (await until(remaining))[0]
        assert await kube.get(CONFIG_MAP, name, "free") is None
        with pytest.raises(Forbidden, match="being terminated"):
            await kube.create(CONFIG_MAP, name, named("late"))
        assert (await review(kube, name, "get"))["allowed"]
        held = await kube.get(ROLE_BINDING, name, "held")
        assert (
            "deletionTimestamp" in (await kube.delete(ROLE_BINDING, name, "held", held["metadata"]["uid"]))["metadata"]
        )
        with pytest.raises(ApiError, match="no new finalizers"):
            await merge(kube, ROLE, name, "reader", {"metadata": {"finalizers": ["example.com/other"]}})
        for kind, title in ((ROLE, "reader"), (ROLE_BINDING, "held")):
            await merge(kube, kind, name, title, {"metadata": {"finalizers": None}})
            assert await kube.get(kind, name, title) is None
        await until(gone)

    api(check)
