"""`tenantry confine`, on manifests in the forms that published operators have."""

import json

import pytest
import yaml

from tenantry.admin.handover.confining import rewrite
from tenantry.admin.handover.confining.objects import pod_of
from tenantry.admin.handover.confining.operator import Options
from tenantry.admin.handover.confining.stream import Stream
from tenantry.model.errors import TenantryError, UsageError
from tenantry.model.rules import brief, rules_of
from tests.support import chart
from tests.support import manifests as m
from tests.support.rbac import bind, group, role, rule

ROLE, TOKEN = "tenantry:ops:operator", "/var/run/secrets/kubernetes.io/serviceaccount"
READER = rule("get list watch", "secrets")
WEBHOOKS = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")


def workload(account="operator", namespace="ops", kind=("apps/v1", "Deployment"), pod=(), **container):
    spec = {"serviceAccountName": account, "containers": [{"name": "manager", **container}], **dict(pod)}
    return m.manifest(kind, account, namespace, spec={"template": {"spec": spec}})


def operator(*rules, **container):
    return [role("role", *rules or [READER]), bind("old", None, "role", "ops/operator"), workload(**container)]


def crd(plural, scope):
    spec = {"group": "db.example", "scope": scope, "names": {"plural": plural}}
    return m.manifest(("apiextensions.k8s.io/v1", "CustomResourceDefinition"), f"{plural}.db.example", spec=spec)


def run(manifests, namespace=None, cluster_kinds=(), **options):
    data = manifests if isinstance(manifests, bytes) else yaml.safe_dump_all(manifests).encode()
    options = Options(**{"allow": ("team-*",), "image": "image"} | options)
    return rewrite.confine(Stream("in", data), namespace, options, cluster_kinds)


class Confined:
    """The result, which a second run must leave as it is."""

    def __init__(self, manifests, **options):
        self.data, _, self.notes = run(manifests, **options)
        assert run(self.data, **options).manifests == self.data
        self.objects = chart.Objects(filter(None, yaml.safe_load_all(self.data.decode(errors="replace"))))

    def rights(self, name):
        return brief(rules_of(self.objects.named("ClusterRole", name)))

    def subjects(self):
        bindings = self.objects.of("ClusterRoleBinding", "RoleBinding")
        found = {(one["metadata"].get("namespace"), one["metadata"]["name"]): one["subjects"] for one in bindings}
        return {key: [one["name"] for one in subjects] for key, subjects in found.items() if "tenantry" not in key[1]}

    def says(self, text):
        return any(text in note for note in self.notes)

    @property
    def pod(self):
        return pod_of(self.objects.of("Deployment")[0])

    @property
    def manager(self):
        [found] = self.objects.of("Manager")
        return found


def test_a_cluster_wide_binding_becomes_the_tenants_role_the_cluster_scoped_rest_and_the_rights_at_home():
    rules = rule("get", "pods nodes"), rule("get", "*", "db.example"), rule("get", "a b", "other.example")
    manifests = [crd("images", "Cluster"), crd("databases", "Namespaced"), *operator(*rules)]
    done = Confined(manifests, deny=("team-x",), cluster_kinds=["b.other.example"])
    assert done.rights(ROLE) == "get *.db.example, pods, a.other.example"
    images = "images.db.example, images.db.example/finalizers, images.db.example/status"
    assert done.rights(f"{ROLE}:cluster") == f"get nodes, {images}, b.other.example"
    assert done.subjects() == {(None, "old"): []}
    assert done.objects.named("RoleBinding", ROLE)["metadata"]["namespace"] == "ops"
    assert done.manager["spec"] == {
        "namespaces": {"allow": ["team-*"], "deny": ["team-x"]},
        "grants": [{"serviceAccount": "operator", "clusterRole": ROLE}],
        "publish": {"configMap": "operator-tenants"},
    }
    assert done.data.index(b"kind: Manager") < done.data.index(b"subjects: []"), "give first, and then take away"


def test_observing_adds_only_the_proxy_and_its_role_and_refuses_nothing():
    manifests = operator(rule("*", "*", "*"), env=[{"name": "WATCH_NAMESPACE", "value": "shop"}])
    done = Confined(manifests, observe=True)
    assert [one for one in done.objects if one["kind"].startswith("ClusterRole")] == manifests[:2]
    assert sorted(one["kind"] for one in done.objects if one not in manifests) == ["Deployment", "Role", "RoleBinding"]
    assert "--observe" in done.pod["initContainers"][0]["args"] and b"value: shop" in done.data


def test_observed_manifests_confine_to_the_same_but_confined_ones_cannot_be_observed():
    direct, staged = Confined(operator()), Confined(run(operator(), observe=True).manifests)
    assert sorted(map(str, direct.objects)) == sorted(map(str, staged.objects))
    assert Confined(direct.data, allow=("other",)).manager["spec"]["namespaces"] == {"allow": ["other"]}
    for options in ({"observe": True}, {"name": "another"}):
        with pytest.raises(UsageError, match="confined already"):
            run(direct.data, **options)


def test_several_accounts_share_one_manager_and_others_keep_what_they_have():
    hook = m.manifest(("batch/v1", "Job"), "hook", "ops", spec=workload("hook")["spec"])
    done = Confined(
        [
            role("role", READER),
            role("reviews", rule("create", "tokenreviews", "authentication.k8s.io")),
            bind("old", None, "role", "ops/b", "ops/a", "ops/hook", "kube-system/other"),
            bind("reviews", None, "reviews", "ops/webhook"),
            bind("delegator", None, "system:auth-delegator", "ops/a"),
            *map(workload, ("a", "b", "webhook")),
            hook,
        ]
    )
    assert done.manager["metadata"]["name"] == "ops"
    assert [one["serviceAccount"] for one in done.manager["spec"]["grants"]] == ["a", "b"]
    assert list(done.subjects().values()) == [["hook", "other"], ["webhook"], ["a"]]
    assert workload("webhook") in done.objects and hook in done.objects
    assert done.says("lets ops/hook into every namespace")


def test_operators_in_two_namespaces_get_a_manager_each():
    manifests = [role("role", READER), bind("old", None, "role", "a/x", "b/x"), workload("x", "a"), workload("x", "b")]
    done = Confined(manifests)
    assert [one["metadata"]["namespace"] for one in done.objects.of("Manager")] == ["a", "b"]
    assert done.subjects() == {(None, "old"): []}


def test_groups_aggregated_roles_and_roles_that_only_the_cluster_has():
    whole = role("whole", aggregationRule={"clusterRoleSelectors": [{"matchLabels": {"part": "yes"}}]})
    done = Confined(
        [
            whole,
            role("part", READER, labels={"part": "yes"}),
            bind("ours", None, "whole", group("system:serviceaccounts:ops")),
            bind("all", None, "part", group("system:serviceaccounts")),
            bind("view", None, "view", "ops/operator"),
            workload(),
        ]
    )
    assert done.rights(ROLE) == "read secrets"
    assert [one["clusterRole"] for one in done.manager["spec"]["grants"]] == [ROLE, "view"]
    assert list(done.subjects().values()) == [[], ["system:serviceaccounts"], []]
    for said in ("whole is aggregated", "every account of ops", "every ServiceAccount", "ClusterRole view are not in"):
        assert done.says(said)


def test_an_operator_with_a_list_of_namespaces_loses_the_list_and_its_bindings_there():
    bindings = [bind("ns", name, "role", "ops/operator") for name in ("ops", "shop", "blog", "settings")]
    more = [role("more", rule("get", "pods")), bind("more", "shop", "more", "ops/operator")]
    listed = workload(env=[{"name": "STRIMZI_NAMESPACE", "value": "ops,shop,blog"}])
    done = Confined([role("role", READER), *bindings, *more, listed], allow=("*",))
    assert done.rights(ROLE) == "read secrets", "only what all of them gave"
    assert [key for key, names in done.subjects().items() if not names] == [("shop", "ns"), ("blog", "ns")]
    assert {"name": "STRIMZI_NAMESPACE", "value": "*"} in done.pod["containers"][0]["env"]
    assert "--pass-namespaces=settings,shop" in done.pod["initContainers"][0]["args"]
    assert done.says("STRIMZI_NAMESPACE=ops,shop,blog") and done.says("It keeps RoleBinding settings/ns")


@pytest.mark.parametrize(
    ("before", "after", "is_doubtful"),
    [
        ("--a --watch-namespace=x,y --b", "--a --b", False),
        ("-namespaces x --b", "--b", False),
        ("--watch-namespace --b", "--watch-namespace --b", True),
        ("--namespace=shop --leader-election-namespace=shop", "--leader-election-namespace=shop", False),
        ("--namespace=ops", "--namespace=ops", True),
        ("--namespace $(POD_NAMESPACE)", "--namespace $(POD_NAMESPACE)", True),
        ("--watch-all-namespaces=false", "--watch-all-namespaces=true", False),
        ("--watch-namespace-selector=a=b", "--watch-namespace-selector=a=b", True),
    ],
)
def test_a_scope_flag_is_taken_out_and_one_that_may_be_is_named(before, after, is_doubtful):
    done = Confined(operator(args=before.split()))
    assert done.pod["containers"][0]["args"] == after.split()
    assert done.says("If that limits") == is_doubtful


@pytest.mark.parametrize(
    "container",
    [
        {"env": [{"name": "WATCH_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}]},
        {"envFrom": [{"configMapRef": {"name": "settings"}}]},
    ],
)
def test_a_scope_variable_is_emptied_wherever_it_comes_from(container):
    done = Confined(
        [m.manifest(m.CONFIG_MAP, "settings", "ops", data={"WATCH_NAMESPACE": "a"}), *operator(**container)]
    )
    assert done.pod["containers"][0]["env"][-1] == {"name": "WATCH_NAMESPACE", "value": ""}


def test_the_sidecar_fits_the_pods_user_ports_token_and_server():
    token, server = {"name": "token", "mountPath": TOKEN}, {"name": "KUBERNETES_SERVICE_HOST", "value": "api.example"}
    fields = {"args": ["--health=:8091"], "ports": [{"containerPort": 8093}], "securityContext": {"runAsUser": 1000}}
    pod = {"automountServiceAccountToken": False, "initContainers": [{"name": "first"}]}
    pod = Confined(operator(pod=pod, env=[server], volumeMounts=[token], **fields)).pod
    proxy, first = pod["initContainers"]
    assert (proxy["securityContext"]["runAsUser"], proxy["ports"][0]["containerPort"]) == (1000, 8092)
    assert token in proxy["volumeMounts"] and server in proxy["env"]
    for container in (first, *pod["containers"]):
        assert [one["value"] for one in container["env"]] == ["127.0.0.1", "8094"]
        assert [one["name"] for one in container["volumeMounts"]] == ["tenantry-proxy"]
    assert fields.items() <= pod["containers"][0].items()


@pytest.mark.parametrize(("pod", "user"), [({}, None), ({"runAsUser": 7}, 7), ({"runAsUser": 0}, 65532)])
def test_the_controllers_user_is_never_changed(pod, user):
    pod = Confined(operator(pod={"securityContext": pod})).pod
    assert pod["initContainers"][0]["securityContext"].get("runAsUser") == user
    assert "securityContext" not in pod["containers"][0]


def test_two_pods_on_the_nodes_network_get_different_ports():
    pods = (Confined(operator(pod={"hostNetwork": True}, name=name)).pod for name in ("a", "b"))
    assert len({pod["initContainers"][0]["ports"][0]["containerPort"] for pod in pods} - {8091}) == 2


def test_a_pod_with_no_token_gets_no_proxy_and_is_named():
    done = Confined(operator(pod={"automountServiceAccountToken": False}))
    assert "initContainers" not in done.pod and done.says("A Deployment runs as operator with no proxy")


def test_its_webhooks_follow_the_tenants_and_keep_their_own_selectors():
    term, rules = {"key": "skip", "operator": "DoesNotExist"}, [{"resources": ["pods"]}]
    ours = {"name": "a", "clientConfig": {"service": {"namespace": "ops"}}, "rules": rules}
    other = {"name": "b", "clientConfig": {"service": {"namespace": "other"}}}
    hooks = [ours | {"namespaceSelector": {"matchExpressions": [term]}}, other]
    done = Confined([*operator(), m.manifest(WEBHOOKS, "hooks", webhooks=hooks)])
    tenants, home, untouched = done.objects.named(WEBHOOKS[1], "hooks")["webhooks"]
    for hook, key in ((tenants, done.manager["spec"]["label"]), (home, "kubernetes.io/metadata.name")):
        assert hook["namespaceSelector"]["matchExpressions"] == [
            term,
            {"key": key, "operator": "In", "values": ["ops"]},
        ]
    assert (tenants["rules"], home["rules"][0]["scope"], untouched) == (rules, "Namespaced", other)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (rule("escalate", "roles", m.RBAC), "`escalate roles.rbac"),
        (rule("bind", "clusterroles", m.RBAC, "edit"), "`bind clusterroles.rbac.authorization.k8s.io (edit)`"),
        (rule("*", "*", m.RBAC), "lets it bind, escalate clusterroles"),
        (rule("impersonate", "users"), "`impersonate users`"),
        (rule("get", "*"), "lets it get nodes/proxy"),
    ],
)
def test_what_could_get_past_a_consent_is_refused_with_the_rule(given, said):
    with pytest.raises(TenantryError, match="ops/operator cannot be confined: ClusterRoleBinding old") as raised:
        run(operator(READER, given))
    assert said in str(raised.value) and not isinstance(raised.value, UsageError)


def test_a_second_workload_that_could_get_past_a_consent_is_refused_though_it_has_no_right_in_a_namespace():
    agent = role("agent", rule("impersonate", "users")), bind("agent", None, "agent", "ops/agent"), workload("agent")
    with pytest.raises(TenantryError, match="ops/agent cannot be confined: ClusterRoleBinding agent"):
        run([*operator(), *agent])


def test_a_cluster_admin_is_refused_though_its_role_is_not_in_the_manifests():
    with pytest.raises(TenantryError, match=r"ClusterRole cluster-admin, whose rule `\* \*\.\*`"):
        run([bind("old", None, "cluster-admin", "ops/operator"), workload()])


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (rule("get", "*", "*"), "keeps only reading those known now"),
        (rule("create", "clusterrolebindings", m.RBAC), "Anywhere it may create clusterrolebindings"),
        (rule("impersonate", "serviceaccounts"), "In a tenant it may impersonate serviceaccounts"),
        (rule("patch", "*", "admissionregistration.k8s.io"), "Through a webhook"),
        (rule("get", "routes", "absent.example"), "No CRD of absent.example"),
        (rule("update", "ingresses/status", "networking.k8s.io"), "--on-leave delete"),
    ],
)
def test_what_remains_is_said(given, said):
    assert Confined(operator()).notes == []
    assert Confined(operator(READER, given)).says(said)


TEXT = b"""\
# caf\xe9
apiVersion: v1\r
kind:   ConfigMap\r
metadata: {name: a}\r
data: {a: 'no', b: "--- x"}\r
--- # next
{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "role"},
 "rules": [{"verbs": ["get"], "apiGroups": [""], "resources": ["pods"]}]}
---
---
# Source: deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator, labels: &labels {a: "1e3", b: 'y', c: 1234e567, d: 2026-01-01, e: 1:30, f: "010"}}
spec:
  template:
    metadata: {labels: *labels}
    spec:
      serviceAccountName: operator
      hostPID: n
      volumes: [{name: a, secret: {defaultMode: 0o440}}, {name: b, secret: {defaultMode: 0400}}]
      containers:
      - <<: {name: manager, image: "1.10"}
        resources: {limits: {cpu: 1e3}}
        args:
        - |
          two
          lines \xf0\x9f\x99\x82
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBindingList
items:
- metadata: {name: old}
  roleRef: {kind: ClusterRole, name: role}
  subjects: [{kind: ServiceAccount, name: operator, namespace: "1e3"}]
---
apiVersion: v1
kind: Secret
metadata: {name: last}"""


def test_untouched_documents_keep_their_bytes_and_touched_ones_their_scalars():
    done = Confined(TEXT)
    assert done.data.startswith(TEXT[: TEXT.index(b"---\n# Source")]) and done.data.endswith(
        TEXT[TEXT.rindex(b"---") :]
    )
    scalars = (
        'a: "1e3"',
        "b: 'y'",
        "c: 1234e567",
        "d: 2026-01-01",
        'f: "010"',
        "hostPID: n",
        "0o440",
        "0400",
        "cpu: 1e3",
    )
    for text in (*scalars, "image: '1.10'", "# Source: deployment.yaml", "namespace: '1e3'"):
        assert text.encode() in done.data
    assert done.pod["containers"][0]["args"] == ["two\nlines \N{SLIGHTLY SMILING FACE}\n"]
    assert done.objects.named("ClusterRoleBinding", "old")["subjects"] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_as_a_list_or_as_several_objects_in_any_encoding(encoding):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": operator()})
    for text in (listed, "\n".join(map(json.dumps, operator()))):
        found = Confined(text.encode(encoding)).objects
        assert sorted(json.dumps(one, sort_keys=True) for one in found) == sorted(
            json.dumps(one, sort_keys=True) for one in Confined(operator()).objects
        )


def test_what_is_added_comes_after_its_namespace():
    kinds = [one["kind"] for one in Confined([*operator(), m.manifest(m.NAMESPACE, "ops")]).objects]
    assert kinds.index("Namespace") < kinds.index("Role")


HUGE = rule(*(" ".join(f"x{number}" for number in range(300)) for _ in range(2)))


@pytest.mark.parametrize(
    ("manifests", "said"),
    [
        (b"# nothing\n", "no Kubernetes object in in"),
        (b"a: 1\n---\nb: 1\n---\nc: [\n  1\nd: 2\n", "in:7: this is not YAML"),
        (b"a: 1\n---\nError: chart not found\n", "nothing to confine"),
        (operator(args="--a"), r"in:\d\d: spec.template.spec.containers.0.args of this Deployment must be a list"),
        ([role("role", {"verbs": "get"})], "rules.0.verbs of this ClusterRole must be a list"),
        ([*operator()[:2], workload(namespace="other")], "nothing to confine"),
        ([role("role", READER), workload(namespace=None)], "give -n"),
        ([*operator(), m.manifest(m.CONFIG_MAP, "operator-tenants", "ops")], "choose another --name"),
        ([*operator(), m.manager("ops", "a", grants={"other": "view"})], "choose another --name"),
        (operator(HUGE), "more than 50000 rights"),
    ],
)
def test_bad_input_is_refused_with_its_cause(manifests, said):
    with pytest.raises(UsageError, match=said):
        run(manifests)
