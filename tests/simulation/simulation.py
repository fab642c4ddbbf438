"""One simulated installation, driven from plain synchronous code.

    with simulation() as sim:
        sim.apply(manager("search", ["shop"], grants={"operator": "edit"}), consent("shop", "search"))
        sim.run_until(lambda: sim.has_access("search", "shop"))
        with sim.outage(LOG):
            sim.delete(consent("shop", "search"))
            sim.run_until(lambda: not sim.has_access("search", "shop"), within=120)

Time passes only in `run`, `run_until` and `settle`, and these raise `Broken` as soon as a promise is. The end of the
block settles: all troubles end, and the installation has to come to rest with one story.
"""

import contextlib
import itertools
import math
import os
import random
import traceback
from collections import Counter
from unittest import mock

import structlog

from tenantry.model import events
from tenantry.reconciler.domain.policy import Policy
from tenantry.store import queries
from tests.simulation import deadlines, story
from tests.simulation.database import INSTALLATION, shared_database
from tests.simulation.deadlines import HIDDEN, MEMORY, WATCHERS, WORKERS
from tests.simulation.endings import grants_on
from tests.simulation.loop import OWNER, VirtualClock, VirtualLoop
from tests.simulation.network import API, HANGS, LOG, LOST, REFUSED, REPEATED, Call, Network, Trouble
from tests.simulation.oracle import Oracle
from tests.simulation.processes import SimulatedWatcher, SimulatedWorker
from tests.simulation.standins.api_server import ApiServer
from tests.simulation.standins.log import Stream
from tests.simulation.standins.objects import PLURALS
from tests.support import manifests as m
from tests.support.agreement import BINDING

POLICY = Policy(grantable_cluster_roles=("view", "edit"), grantable_labels=("example.com/managed-by",))
NO_ENDINGS = {"manager_grace_seconds": 0, "drain_seconds": 0}
"""For a run that is meant to fail as it settles. It waits out the longest ending first, by default 25 minutes."""
_TRACE_LINES = 40
_QUIET_SECONDS = 61
_PERSON = "kubectl"


class Broken(AssertionError):
    """A promise was broken. `what` says which, and the message adds the seed and the end of the trace."""

    def __init__(self, what, seed, trace):
        hashing = os.environ.get("PYTHONHASHSEED", "random")
        super().__init__("\n".join([f"seed {seed} (PYTHONHASHSEED={hashing}): {what}", *trace[-_TRACE_LINES:]]))
        self.what = what


@contextlib.contextmanager
def simulation(seed=0, *, workers=1, watchers=1, **policy):
    """`policy` overrides fields of POLICY. Each of the watchers covers the whole cluster."""
    sim = Simulation(seed, POLICY.model_copy(update=policy))
    with sim.in_control():
        for _ in range(watchers):
            sim.start_watcher()
        for _ in range(workers):
            sim.start_worker()
        yield sim
        sim.settle()


class Simulation:
    def __init__(self, seed, policy):
        self.seed, self.policy, self.chance = seed, policy, random.Random(seed)
        self.loop = VirtualLoop()
        self.clock = VirtualClock(self.loop)
        self.api, self.stream = ApiServer(self.loop, self.clock), Stream(INSTALLATION, self.clock)
        self.stream.ensure()
        self.objects, self.database = self.api.objects, shared_database()
        self.network = Network(self.loop, self.chance)
        self.oracle = Oracle(self.objects, self.network, self.clock, policy, self.fail)
        self.objects.listeners += [self._trace_change, self.oracle.on_change]
        self.stream.listeners.append(self.oracle.on_event)
        self.workers, self.watchers = [], []
        """Those that are alive, oldest first."""
        self.logs = []
        """The log lines of all processes."""
        self.trace, self.faults, self.log_was_lost = [], Counter(), False
        self._broken, self._numbers, self._edited_at = None, itertools.count(1), 0.0
        self._absences = {}

    @property
    def now(self):
        return self.loop.now

    @contextlib.contextmanager
    def in_control(self):
        """Takes over what a process draws from outside, so that one seed gives one run."""
        logging, state = structlog.get_config(), random.getstate()
        self.database.restore()
        random.seed(self.seed)
        structlog.configure(
            processors=[self._trace_line],
            wrapper_class=structlog.make_filtering_bound_logger("info"),
            cache_logger_on_first_use=False,
        )
        self._tick()
        try:
            with mock.patch("secrets.token_hex", lambda size: self.chance.randbytes(size).hex()):
                yield
        finally:
            self.network.traps.clear()
            self.note("the end")
            for process in (*self.workers, *self.watchers):
                process.crash()
            self.loop.finish()
            structlog.configure(**logging)
            random.setstate(state)

    # Time.

    def run(self, seconds):
        self._advance(seconds)

    def run_until(self, condition, within=30):
        """The condition is asked ten times in each simulated second."""
        end = self.now + within
        while not condition():
            if self.now >= end:
                raise Broken(f"the condition does not hold after {within} s", self.seed, self.trace)
            self._advance(0.1)

    def run_while(self, condition):
        while condition():
            self._advance(1)

    def settle(self):
        """Ends all troubles, and waits for one story and then for a whole slow pass, or a minute, with no write."""
        self.network.traps.clear()
        for outage in list(self.network.outages):
            self.end(outage)
        self.run_while(lambda: any(one.frozen for one in (*self.workers, *self.watchers)))
        self.run(0.1)
        if not self.workers:
            self.start_worker()
        if not self.watchers:
            self.start_watcher()
        resync = self.policy.resync_seconds
        quiet = min(resync + 1, _QUIET_SECONDS)
        due = max(self._edited_at + 60, deadlines.recovered_at(self.oracle.troubles, resync)) + deadlines.PROMPTLY
        due += self.oracle.longest_ending
        while True:
            self.run(max(2, self.oracle.last_write[0] + quiet - self.now))
            written_at, write = self.oracle.last_write
            if written_at > max(due, self.oracle.last_expiry + deadlines.PROMPTLY + self.oracle.longest_ending):
                raise Broken(f"a write at rest: {write}", self.seed, self.trace)
            if self.now >= written_at + quiet:
                wrong = story.contradictions(self)
                if not (first := next(wrong, None)):
                    return
                if self.now > due:
                    said = "; ".join([first, *itertools.islice(wrong, 2)])
                    raise Broken(f"not one story: {said}", self.seed, self.trace)

    def _advance(self, seconds):
        if self.loop.advance(seconds, lambda: self._broken):
            raise self._broken

    def _tick(self):
        self.oracle.tick()
        self.loop.after(1, self._tick)

    # What people do and see.

    def apply(self, *manifests):
        """Creates each object and its namespace, or replaces all of it but its metadata and status."""
        for manifest in manifests:
            plural, namespace, name = _address(manifest)
            if namespace and not self.objects.find("namespaces", None, namespace):
                self.apply(m.manifest(m.NAMESPACE, namespace))
            if old := self.objects.find(plural, namespace, name):
                self.objects.replace(plural, namespace, name, manifest | {"metadata": old["metadata"]}, _PERSON)
            else:
                self.objects.create(plural, namespace, manifest, _PERSON)

    def patch(self, manifest, patch):
        self.objects.patch(*_address(manifest), patch, _PERSON)

    def mark(self, manifest, **metadata):
        """Edits labels or annotations, as one who overwrites Tenantry's marks does."""
        _, namespace, name = _address(manifest)
        self.oracle.doubt(namespace or name)
        self.patch(manifest, {"metadata": metadata})

    def delete(self, *manifests):
        for manifest in manifests:
            self.objects.delete(*_address(manifest))

    def get(self, manifest):
        return self.objects.find(*_address(manifest))

    def has_access(self, home, tenant):
        """Whether a binding that Tenantry made gives a manager in `home` anything in `tenant`."""
        return any(access[:3] == (BINDING, tenant, home) for access in self.oracle.held)

    def tenants(self, namespace=None):
        """The rows of `tenantry tenants`."""
        return self.database.transact(lambda sql: queries.tenants(sql, namespace))

    def history(self, namespace):
        return self.database.transact(lambda sql: queries.history_of(sql, namespace))

    def state(self, tenant):
        """That of the tenant's one consent, if SQL has it."""
        return next((str(row.state) for row in self.tenants(tenant)), None)

    # Processes. `account` is a ServiceAccount for the authorizer to judge; with none, it is a cluster admin.

    def start_worker(self, policy=None, *, account=None, **settings):
        """A policy that is given here becomes the installation's, once this worker has joined."""
        self.policy = policy or self.policy
        name = f"worker-{next(self._numbers)}"
        return self._start(SimulatedWorker(self, name, account, self.policy, **settings), self.workers)

    def start_watcher(self, namespaces=(), *, account=None):
        name = f"watcher-{next(self._numbers)}"
        return self._start(SimulatedWatcher(self, name, account, namespaces), self.watchers)

    def _start(self, process, others):
        self.note(f"{process.name} starts")
        others.append(process)
        process.start()
        self.on_process_change(process)
        return process

    def on_process_change(self, process):
        self.workers[:], self.watchers[:] = (
            [one for one in all_ if one.alive] for all_ in (self.workers, self.watchers)
        )
        service = WORKERS if process.role == "worker" else WATCHERS
        others = self.workers if process.role == "worker" else self.watchers
        if absence := self._absences.pop(service, None):
            absence.end = self.now
        absence = self.excuse(Trouble(service), 0)
        if all(one.frozen for one in others):
            absence.end, self._absences[service] = math.inf, absence

    # Faults.

    def excuse(self, trouble, seconds=math.inf):
        """Tells the oracle of a trouble that begins now."""
        trouble.start, trouble.end = self.now, self.now + seconds
        self.oracle.troubles.append(trouble)
        if trouble.how == 403:
            self.oracle.doubt(trouble.namespace)
        return trouble

    @contextlib.contextmanager
    def outage(self, service, how=REFUSED, **scope):
        """See `Trouble`: `sim.outage(API, 503, role="worker", resource="managers", namespace="search")`."""
        outage = self.begin(Trouble(service, how, **scope))
        yield outage
        self.end(outage)

    def begin(self, outage):
        self.note(f"outage: {outage}")
        self.network.outages.append(self.excuse(outage))
        for process in (*self.workers, *self.watchers):
            for stream in list(process.transport.streams):
                if outage.hits(stream.call):
                    stream.cut(silently=outage.how == HANGS)
        return outage

    def end(self, outage):
        if outage in self.network.outages:
            self.note(f"outage ends: {outage}")
            self.network.outages.remove(outage)
            outage.end = self.now
            if outage.how == 403:
                self.oracle.doubt(outage.namespace)
            for process in (*self.workers, *self.watchers):
                process.link.generation += outage.hits(Call(process, LOG, "connect"))

    def at_next(self, service, how, **scope):
        """Strikes the next call that matches, once: `sim.at_next(API, CRASH_AFTER, verb="create")`."""
        trouble = Trouble(service, how, **scope)

        def trap(call):
            if trouble.hits(call) and (call.verb == "event") == (trouble.verb == "event"):
                self.network.traps.remove(trap)
                return self.strike(call, how, trouble.seconds)
            return None

        self.network.traps.append(trap)

    def strike(self, call, how, seconds):
        """The Trouble for a trap to return."""
        self.note(f"fault: {call} {f'answers {how}' if isinstance(how, int) else how}")
        if call.service == API and how in (LOST, REPEATED):
            return self.excuse(Trouble(HIDDEN, how, namespace=call.namespace), 0)
        trouble = Trouble(call.service, how, call.process.role, namespace=call.namespace, seconds=seconds)
        return self.excuse(trouble, seconds)

    def repeat_on_log(self, record):
        """One of `sim.stream.records` is published again, and so hides what came after it."""
        self.note(f"event {record.sequence} is on the log again: {record.subject}")
        event = events.parse(INSTALLATION, record.subject, record.data)
        self.excuse(Trouble(HIDDEN, namespace=event.namespace), 0)
        self.stream.store(record.subject, event)

    def lose_sql(self, backup=None):
        """The database is replaced by an empty one, or by what `sim.database.back_up()` returned."""
        self.note("SQL is restored from a backup" if backup else "SQL is lost")
        self.database.restore(backup)
        self._forget()

    def lose_log(self):
        self.note("the log is lost")
        self.log_was_lost = True
        self.stream.lose()
        self._forget()

    def _forget(self):
        self.oracle.forget_records()
        self.excuse(Trouble(MEMORY), 0)

    def dismiss_oracle(self):
        """For a story with something that it does not know, such as another operator or a forged outcome."""
        self.objects.listeners.remove(self.oracle.on_change)
        self.stream.listeners.remove(self.oracle.on_event)

    # The trace.

    def note(self, text):
        self.trace.append(f"{self.now:9.3f}  {text}")

    def fail(self, what):
        self._broken = self._broken or Broken(what, self.seed, self.trace)

    def _trace_change(self, change):
        _, plural, old, new = change
        metadata, arriving = (new or old)["metadata"], self.network.arriving
        what = "/".join(filter(None, (plural, metadata.get("namespace"), metadata["name"])))
        verb = "deletes" if not new or "deletionTimestamp" in metadata else "edits" if old else "creates"
        if not arriving:
            self._edited_at = self.now
            self.note(f"someone {verb} {what} {new.get('spec') or metadata.get('annotations', '') if new else ''}")
        elif plural != "events":
            self.note(f"{arriving[0].process.name} {verb} {what} {_claimed(new) if plural == 'namespaces' else ''}")

    def _trace_line(self, _logger, level, line):
        process = OWNER.get()
        if process and process.alive:
            self.logs.append(line)
            if line.get("exc_info"):
                self.fail(f"{process.name} logged a crash: {line['event']}\n{traceback.format_exc()}")
            if line["event"] == "worker started":
                self._joined(process)
            if process.role == "worker":
                shown = ("work", "namespace", "consent", "manager", "state", "reason", "error")
                fields = " ".join(str(line[key])[:90] for key in shown if key in line)
                self.note(f"{process.name} says: {line['event']} {fields}")
        raise structlog.DropEvent

    def _joined(self, worker):
        if worker.policy is self.policy and self.oracle.policy is not self.policy:
            self._edited_at = self.now
            self.oracle.set_policy(self.policy)


def _address(manifest):
    return PLURALS[manifest["kind"]], manifest["metadata"].get("namespace"), manifest["metadata"]["name"]


def _claimed(namespace):
    grants = grants_on(namespace).items() if namespace else ()
    return {home: grant.get("ending", {}).get("at", "no deadline") for home, grant in grants}
