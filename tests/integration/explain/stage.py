"""One running installation for a module, and a user who does what it prints."""

import contextlib
import json
import re
import shlex

from tenantry.log import liveness
from tenantry.model import events
from tenantry.store import queries
from tests.support import eventually
from tests.support import manifests as m
from tests.support.manifests import binding
from tests.support.stage import Stage

LABEL = "example.com/operated-by"
_SETTING = re.compile(r"(add|remove|set) (\S+) (?:to|from) (\S+), and restart")


class ExplainStage(Stage):
    """Its scope is the namespaces that carry its label, and its worker has rights only inside those."""

    def begin(self, *watch_options):
        admin, namespaces, installation = self.admin, self.namespaces, self.new_installation()
        self.worker_account = f"{namespaces('system')}/worker"
        self._as_worker = admin.kubeconfig(installation.folder / "worker", self.worker_account)
        self.ops = self.namespace("ops")
        self.options = {
            "--grantable-cluster-roles": ["view", "edit"],
            "--grantable-labels": [LABEL],
            "--manager-namespaces": ["ops-*"],
            "--protected-namespaces": ["kube-*", "vault-*"],
            "--unlist-grace": ["0"],  # Dozens of cases would each wait for it.
        }
        self.worker = self._running = None
        installation.in_process("db", "upgrade")
        selector = f"world={installation.name}"
        installation.start("watch", "--namespace-selector", selector, "--namespaces-per-process", 99, *watch_options)
        self.configure()
        self.wait_until_watched(self.ops)

    def configure(self, options=None):
        """Restarts the worker, if that changes anything. A name without dashes is a variable."""
        self.options |= options or {}
        values = {name: ",".join(value) for name, value in self.options.items() if value}
        if values != self._running:
            if self.worker:
                self.worker.stop()
            flags = [f"{name}={value}" for name, value in values.items() if name.startswith("--")]
            variables = {name: value for name, value in values.items() if not name.startswith("--")}
            self.worker = self.tenantry.start("work", *flags, env=variables | {"KUBECONFIG": self._as_worker})
            self.worker.wait_for_log("worker started", timeout=90)
            self._running = values

    @contextlib.contextmanager
    def without_worker(self):
        self.worker.stop()
        self.worker = self._running = None
        try:
            yield
        finally:
            self.configure()

    def namespace(self, prefix="shop", *, watched=True):
        return self.adopt(self.namespaces(prefix), watched=watched)

    def adopt(self, name, *, watched=True):
        self.admin.apply(binding("worker", name, "cluster-admin", self.worker_account, role_kind="ClusterRole"))
        self.wait_for_access(self.worker_account, name)
        if watched:
            self.label(name, world=self.tenantry.name)
        return name

    def wait_for_access(self, account, namespace):
        """The authorizer follows RBAC through a cache of its own."""
        eventually(lambda: self.admin.can(account, "get", "pods", namespace), 90)

    def label(self, name, **labels):
        self.admin.patch(*m.NAMESPACE, name, body={"metadata": {"labels": labels}})

    def limit_worker(self, namespace, *verbs):
        """Leaves it only these verbs there."""
        rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": list(verbs)}]
        rules += [{"apiGroups": ["*"], "resources": ["consents/status", "namespaces"], "verbs": ["patch"]}]
        self.admin.apply(m.manifest(m.ROLE, "limited", namespace, rules=rules))
        self.admin.apply(binding("limited", namespace, "limited", self.worker_account, role_kind="Role"))
        self.admin.delete(*m.ROLE_BINDING, "worker", namespace)
        eventually(lambda: not self.admin.can(self.worker_account, "deletecollection", "pods", namespace))
        self.wait_for_access(self.worker_account, namespace)

    def manager(self, tenant, *, home=None, **fields):
        """A Manager named after the tenant, which it allows unless told otherwise."""
        fields = {"name": tenant, "allow": [tenant], "grants": {tenant: "view"}} | fields
        self.apply(m.manager(home or self.ops, **fields))

    def give_consent(self, tenant, *, home=None, to=None, **fields):
        self.admin.apply(m.consent(tenant, home or self.ops, to or tenant, **fields))

    def managed(self, **fields):
        shop = self.namespace()
        self.manager(shop, **fields)
        self.give_consent(shop)
        self.wait_for(shop, "Success")
        return shop

    def run(self, *arguments, env=None):
        return self.tenantry.in_process(*arguments, env=env)

    def json(self, *arguments, env=None):
        return json.loads(self.run(*arguments, "-o", "json", env=env).stdout)

    def wait_until_watched(self, namespace, watched=True):
        def state():
            found = liveness.by_namespace(self.log.heartbeats(), events.now()).get(namespace)
            return bool(found and found.state == "Watching")

        eventually(state, 90, equals=watched)

    def unwatch(self, namespace):
        # Or a watcher that is still listing would pass for one that has stopped.
        self.wait_until_watched(namespace)
        self.label(namespace, world=None)
        self.wait_until_watched(namespace, False)

    def wait_for(self, namespace, reason, consent="consent"):
        """Until the worker has recorded this reason."""

        def recorded():
            rows = self.sql(queries.tenants, namespace) + self.sql(queries.history_of, namespace)[::-1]
            return next((row.reason for row in rows if row.tenancy.consent == consent), None)

        eventually(recorded, 90, equals=reason)

    def explained(self, namespace, consent="consent", env=None):
        return {row["consent"]: row for row in self.json("explain", namespace, env=env)["tenancies"]}[consent]

    def findings(self, name, *options, about="", env=None):
        checks = self.json("doctor", *options, env=env)
        return [c for c in checks if (c["name"], c["result"]) == (name, "Failed") and about in c["message"]]

    def follow(self, printed, *, edit=None):
        """Does what each `Fix:` in this text says. `edit` is what the user types in an editor, as a sed script."""
        for block in re.findall(r"^( +)Fix: .*\n((?:\1  .*\n)*)", printed, re.MULTILINE):
            lines = block[1].splitlines()
            for line in [line for line in lines if _SETTING.search(line)]:
                lines.remove(line)
                self._change(*_SETTING.search(line).groups())
            self.configure()
            if any("tenantry doctor" in line for line in lines):
                self._follow_doctor(lines[0])
            elif lines:
                self.shell("\n".join(lines), edit=edit)

    def shell(self, script, *, edit=None, env=None):
        editor = shlex.join(["sed", "-i.old", "-e", edit or ""])
        self.tenantry.shell(script, env={"TENANTRY_YES": "1", "KUBE_EDITOR": editor, **(env or {})})

    def _follow_doctor(self, line):
        printed = self.run(*shlex.split(line.replace("NAMESPACE/NAME", self.worker_account))[1:]).stdout
        about_rights = [block + "\n" for block in printed.split("\n\n") if "FAIL  workerRights" in block]
        assert about_rights, printed
        self.follow("".join(about_rights))

    def _change(self, change, first, second):
        if change == "set":
            self.options[first] = [second]
        elif second == "--watch-namespace":
            self.tenantry.start("watch", second, first)
        else:
            (self.options[second].append if change == "add" else self.options[second].remove)(first)
