"""Counts a manager's tenants before the first of them is ended by an omission."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from tenantry.model.facts import ManagerRef
from tenantry.reconciler.domain import omissions
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.situation import Situation, place_of
from tenantry.store import records
from tenantry.store.database import Database

# Each of a thousand tenants would otherwise count the thousand others.
_REMEMBERED = timedelta(seconds=2)


@dataclass(frozen=True)
class Census:
    """The manager is read from the cluster, and its other tenants from SQL. The count only chooses a deadline."""

    database: Database
    policy: Policy
    has_caught_up: Callable[[], bool]
    _many_at: dict[ManagerRef, tuple[list[str], datetime]] = field(default_factory=dict)

    async def counted(self, situation: Situation, *, remembered: bool) -> Situation:
        """The situation with its `ends_many`. `remembered` says that the queue knows of access here.

        If neither the queue nor an outcome does, SQL is being rebuilt, and cannot be counted.
        """
        is_whole = self.has_caught_up() and (remembered or situation.has_recorded_access)
        named = omissions.to_count(situation, self.policy)
        # In doubt the grace is given: a count that is too low would cut off every tenant.
        many = [one for one in named if not is_whole or await self._ends_many(situation, one)]
        return replace(situation, ends_many=frozenset(many)) if many else situation

    async def _ends_many(self, situation: Situation, named: ManagerRef) -> bool:
        instances = situation.managers_by_name.get(named, [])
        versions = [one.intent() for one in instances]
        if (last := self._many_at.get(named)) and last[0] == versions and situation.now - last[1] < _REMEMBERED:
            return True
        found = await self.database.run(lambda sql: records.tenants_of(sql, *place_of(named)), write=False)
        names: set[str] = set()
        for own in (one for manager, one in found.items() if manager.as_named == named):
            names.update(own.served, omissions.in_grace(own.ending, situation.now))
        names.discard(situation.namespace)
        others = await self.database.run(lambda sql: records.load_for_rules(sql, instances, names), write=False)
        tenants = filter(None, [situation.tenant, *others])
        if many := omissions.ends_many(instances, tenants, self.policy):
            self._many_at[named] = versions, situation.now
        return many
