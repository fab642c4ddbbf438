"""One run from one seed: storms of edits and faults, the calm after each, and at the end rest.

Most runs draw only a few kinds of fault, since with all at once, one would always excuse what another hides. Every
fifth is one long storm with every kind of fault that can strike a call, and most of the count comes from these.
"""

import math
from collections import Counter

from tests.simulation import network
from tests.simulation.network import API, HANGS, LOG, REFUSED, SQL, Trouble
from tests.simulation.simulation import POLICY, Simulation
from tests.simulation.world import World

# Faults of one call or one event: the fate, the services at which it can strike, and whether it holds a process up.
_FATES = {
    "call refused": (REFUSED, (API, LOG), False),
    "transaction refused": (REFUSED, (SQL,), True),
    "call answered 5xx": (503, (API,), False),
    "call answered 429": (429, (API,), True),
    "call hung": (HANGS, (API, LOG), True),
    "call slow": (network.SLOW, (API, LOG, SQL), False),
    "write succeeded but timed out": (network.UNANSWERED, (API, LOG, SQL), True),
    "write arrived after its time-out": (network.OVERDUE, (API, LOG), True),
    "crash before a call": (network.CRASH_BEFORE, (API, LOG, SQL), True),
    "crash after a call": (network.CRASH_AFTER, (API, LOG, SQL), True),
    "event lost": (network.LOST, (API, LOG), False),
    "event late": (network.LATE, (API, LOG), False),
    "event repeated": (network.REPEATED, (API,), False),
}
_LIKELY = ("outage of the log", "outage of a manager's namespace", "roll-out of another policy")
"""Revocation is promised to go on through these, so they are drawn more often."""
_LONGEST_OUTAGE = 400
_SPARED = ((), *[{("worker", LOG)}] * 2, {("worker", LOG), ("watcher", LOG), ("watcher", API)})
"""What a storm leaves alone. A worker that hears of no edit makes few writes to strike."""


class RandomRun:
    def __init__(self, seed):
        self.sim = sim = Simulation(seed, POLICY)
        self._chance = chance = sim.chance
        self._world = World(sim)
        self._blows = {
            "outage of the API server": lambda: self._outage(API, (REFUSED, HANGS, 503, 429)),
            "outage of one kind": self._kind_outage,
            "outage of a manager's namespace": self._home_outage,
            "writes refused in a tenant": self._obstacle,
            "outage of the log": lambda: self._outage(LOG, (REFUSED, REFUSED, HANGS)),
            "log full": lambda: self._outage(LOG, (REFUSED,), verb="append"),
            "outage of SQL": lambda: self._outage(SQL, (REFUSED, HANGS)),
            "SQL lost or restored": self._lose_sql,
            "log lost": lambda: sim.lose_log() or True,
            "old event on the log again": self._repeat_on_log,
            "watch history expired": self._expire_watches,
            "process frozen": self._freeze,
            "process stopped": self._stop,
            "roll-out of another policy": self._roll_out,
            "our objects removed": self._world.remove_what_we_made,
            "our marks overwritten": self._world.overwrite_marks,
            "our marks copied": self._world.copy_marks,
        }
        self._is_dense = seed % 5 == 0
        self._fates = sorted(_FATES) if self._is_dense else chance.sample(sorted(_FATES), chance.choice((0, 0, 3, 6)))
        weights = [3 if name in _LIKELY else 1 for name in self._blows]
        self._kinds = chance.choices(list(self._blows), weights, k=chance.choice((1, 2, 3)))
        # Where only a resync can heal, a long interval would cost much idle time.
        hides = {"event lost", "event repeated", "old event on the log again", "log full"} & {
            *self._fates,
            *self._kinds,
        }
        times = {"resync_seconds": 20 if hides else chance.choice((20, 1200)), "forbidden_grace_seconds": 30}
        sim.policy = sim.oracle.policy = POLICY.model_copy(update=times | self._world.graces())
        self._workers = chance.choice((1, 1, 2))
        self._scopes = chance.choice(([()], [()], [()], [()], [(), ()], [self._world.namespaces]))
        if self._is_dense:
            self._scopes = [self._world.namespaces] * 2
        self._rate, self._spared, self._backup = 0.0, (), None
        self.struck = Counter()
        self._fuses = []
        """For each blow to come, how many more calls to the API server the workers make before it."""

    def run(self):
        sim, chance = self.sim, self._chance
        with sim.in_control():
            self._world.populate()
            self._supervise()
            sim.network.traps.append(self._trap)
            sim.run(2)
            for _ in range(16 if self._is_dense else 0):
                self._spared = chance.choice(_SPARED)
                self._storm(edits=15, pace=0.2, rate=chance.choice((0.1, 0.3, 0.5)), blows=0.2)
            for _ in range(0 if self._is_dense else chance.choice((2, 3, 4))):
                self._storm(chance.choice((4, 12)), chance.choice((0.05, 0.3)), chance.choice((0.05, 0.3)), blows=2)
                self._calm()
            sim.settle()

    def _storm(self, edits, pace, rate, blows):
        """`pace` is the mean time between two edits, and `rate` the share of calls and events that are struck."""
        sim, chance = self.sim, self._chance
        self._rate = rate
        for _ in range(edits):
            self._world.edit()
            if chance.random() < blows / edits:
                self._fuses.append(chance.randrange(12))
            sim.run(chance.expovariate(1 / pace))
        self._rate, self._fuses = 0, []

    def _calm(self):
        """Only the long outages go on, so that a withdrawal now has a deadline that can be missed."""
        sim, chance = self.sim, self._chance
        sim.run(self._duration(60))
        if chance.random() < 0.7:
            self._world.withdraw_what_is_held()
        sim.run_while(sim.oracle.has_deadline)
        for outage in list(sim.network.outages):
            if chance.random() < 0.7:
                sim.end(outage)

    def _supervise(self):
        """Starts again what has died, as Kubernetes and the watchers' supervisor do."""
        sim = self.sim
        if len(sim.workers) < self._workers:
            sim.start_worker()
        if len(sim.watchers) < len(self._scopes):
            sim.start_watcher(self._scopes[0])
        sim.loop.after(self._chance.uniform(0.1, 3), self._supervise)

    def _trap(self, call):
        chance = self._chance
        if self._fuses and call.service == API and call.process.role == "worker":
            self._fuses[0] -= 1
            if self._fuses[0] < 0:
                del self._fuses[0]
                self.sim.loop.after(0, self._blow)
        # Heartbeats are so many that their faults would be most of the count.
        if chance.random() >= self._rate * (0.1 if call.resource == "heartbeats" else 1):
            return None
        if (call.process.role, call.service) in self._spared:
            return None
        fitting = [name for name in self._fates if _fits(name, call)]
        if not fitting or self.sim.network.outage_for(call):
            return None
        # Too many faults that hold a process up would leave no work to strike.
        odds = (0.3 if call.is_write and call.service != SQL else 0.01) * (0.1 if self._is_dense else 1)
        weights = [odds if _FATES[name][2] else 1 for name in fitting]
        if (name := chance.choices([*fitting, None], [*weights, max(0, 1 - sum(weights))])[0]) is None:
            return None
        how = _FATES[name][0]
        self.sim.faults[name] += 1
        self.struck[call.process.role, call.service] += 1
        is_long = chance.random() < (0.2 if call.is_write and call.service == API else 0.002) and not self._is_dense
        seconds = chance.uniform(10, 60) if is_long else self._duration(0.1 if call.service == SQL else 0.5)
        return self.sim.strike(call, how, seconds)

    def _blow(self):
        name = self._chance.choice(self._kinds)
        self.sim.faults[name] += bool(self._blows[name]())

    def _duration(self, most):
        """As likely to be a tenth of a second as ten."""
        return math.exp(self._chance.uniform(math.log(0.02), math.log(most)))

    def _outage(self, service, hows, **scope):
        outage = self.sim.begin(Trouble(service, self._chance.choice(hows), seconds=self._duration(60), **scope))
        seconds = self._duration(_LONGEST_OUTAGE) if self._is_dense or self._chance.random() < 0.5 else _LONGEST_OUTAGE
        self.sim.loop.after(seconds, self.sim.end, outage)
        return True

    def _kind_outage(self):
        kinds = ("argocds", "managers", "consents", "namespacemanagements", "namespaces", "rolebindings", "secrets")
        return self._outage(API, (503, HANGS), resource=self._chance.choice(kinds), role=self._role())

    def _home_outage(self):
        return self._outage(API, (503, HANGS, 403), namespace=self._chance.choice(self._world.homes), role="worker")

    def _obstacle(self):
        tenant, verb = self._chance.choice(self._world.tenants), self._chance.choice(("create", "delete"))
        return self._outage(API, (403,), namespace=tenant, resource="rolebindings", verb=verb, role="worker")

    def _role(self):
        return self._chance.choice((None, "worker", "watcher"))

    def _lose_sql(self):
        backup, self._backup = self._backup, self.sim.database.back_up()
        self.sim.lose_sql(self._chance.choice((backup, None)))
        return True

    def _repeat_on_log(self):
        if not self.sim.stream.records:
            return False
        self.sim.repeat_on_log(self._chance.choice(self.sim.stream.records))
        return True

    def _expire_watches(self):
        self.sim.note("the API server forgets its history, and ends all watches")
        self.sim.api.compact()
        self.sim.end(self.sim.begin(Trouble(API, role="watcher")))
        return True

    def _process(self):
        running = [one for one in (*self.sim.workers, *self.sim.watchers) if not one.frozen]
        return self._chance.choice(running) if running else None

    def _freeze(self):
        if process := self._process():
            process.freeze(self._duration(60))
        return bool(process)

    def _stop(self):
        if process := self._process():
            process.stop()
        return bool(process)

    def _roll_out(self):
        sim, old = self.sim, list(self.sim.workers)
        if any(worker.policy is not sim.policy for worker in old):
            return False
        sim.start_worker(self._world.policy())
        for worker in old:
            sim.loop.after(self._duration(60), worker.stop)
        return True


def _fits(name, call):
    is_event = call.verb == "event"
    return (
        call.service in _FATES[name][1]
        and name.startswith("event") == is_event
        and (call.is_write or not name.startswith("write"))
    )
