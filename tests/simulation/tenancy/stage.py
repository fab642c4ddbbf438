"""`Stage` over a simulation, whose oracle also judges each write."""

from types import SimpleNamespace
from urllib.parse import urlencode

import orjson

from tenantry.model import events
from tenantry.sandbox.admin import Admin, ApiError, address
from tenantry.sandbox.audit import Request
from tests.simulation.database import INSTALLATION
from tests.simulation.standins.api_server import ApiServer, parse
from tests.support.factory import prepare_accounts
from tests.support.namespaces import Namespaces
from tests.support.rbac import role, rule
from tests.support.stage import Stage

# What Tenantry writes. After a person's edit of one, the oracle lets agreed access be taken and given again.
_OURS = ("namespaces", "roles", "rolebindings")


class SimulatedAdmin(Admin):
    def __init__(self, sim, account=None):
        self._sim, self._account, self._resources = sim, account, {}

    def request(self, method, path, body=None, content_type=None):
        request = parse(method, path if "?" in path else f"{path}?fieldManager=kubectl")
        if request.is_write and request.plural in _OURS:
            self._sim.oracle.doubt(request.place)
        code, answer = ApiServer.handle(self._sim.api, request, body and orjson.dumps(body), self._account)
        if code >= 400:
            raise ApiError(code, answer["message"])
        return answer

    def apply(self, manifest):
        self._sim.apply(manifest)
        return self.get(*address(manifest))

    def acting_as(self, account):
        return SimulatedAdmin(self._sim, account)


class SimulatedStage(Stage):
    def __init__(self, sim):
        self.sim, self.admin, self._requests = sim, SimulatedAdmin(sim), []
        self.namespaces, self.scope, self.account = Namespaces(self.admin), (), None
        self.audit = SimpleNamespace(mark=lambda: len(self._requests))
        self.tenantry = SimpleNamespace(name=INSTALLATION, sql=self._sql, requests=self.requests, writes=self._writes)
        self._handle, sim.api.handle = sim.api.handle, self._audited
        prepare_accounts(self.admin)
        self.admin.apply(role("cluster-admin", rule("*", "*", "*")))

    def install(self, *tenants, confined=False):
        return self._populate(tenants, confined)

    def start(self, **policy):
        """A watcher and a worker, with these fields of the policy changed."""
        self.sim.start_watcher(self.scope)
        self.sim.start_worker(self.sim.policy.model_copy(update=policy) if policy else None, account=self.account)
        return self

    def stop(self):
        for process in (*self.sim.watchers, *self.sim.workers):
            process.stop()
        self.sim.run_while(lambda: self.sim.watchers or self.sim.workers)

    def lose_everything(self):
        """Kills all processes, and loses the log and SQL."""
        for process in (*self.sim.watchers, *self.sim.workers):
            process.crash()
        self.sim.lose_log()
        self.sim.lose_sql()

    def has_started(self):
        return True

    def caught_up(self):
        self.sim.run(3)

    def forge(self, *forged, on_subject_of=None):
        """Puts events on the log, and lets the worker do all that they ask."""
        for event in forged:
            self.sim.stream.store(events.subject_of(INSTALLATION, on_subject_of or event), event)
        self.caught_up()

    def requests(self, since=None):
        return self._requests[since:]

    def _writes(self, since=None):
        return [request for request in self.requests(since) if request.is_write]

    def _sql(self, question, *arguments, url=None):
        return self.sim.database.transact(lambda sql: question(sql, *arguments))

    def _audited(self, request, *rest):
        code, answer = self._handle(request, *rest)
        resource = "/".join(filter(None, (request.plural, request.subresource)))
        about = request.verb, resource, request.place or "", request.name or ""
        self._requests.append(Request("", *about, code, urlencode(request.query), ""))
        return code, answer
