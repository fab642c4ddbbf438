"""The events on the log. Each has the format version that brought its type, and only gains fields, with defaults."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import orjson
from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError

from tenantry.model import subjects
from tenantry.model.facts import (
    Ceiling,
    Ending,
    Facts,
    Frozen,
    KindName,
    ManagerRef,
    Moment,
    Name,
    NamespaceName,
    Right,
    is_unset,
)
from tenantry.model.findings import AccessCheck, Remaining
from tenantry.model.names import plain
from tenantry.model.reasons import Reason, State
from tenantry.model.rules import Rule

FORMAT_VERSION = 3
TENANCY, RULES, CONFINEMENT = "Tenancy", "Rules", "Confinement"
_COMPACTION = "Log", "compacted"
# PostgreSQL cannot index a key of more than 2,700 bytes, and would refuse its whole batch for ever.
_MAX_KEY_BYTES = 2500
_MOST_LAPSES = 100


class Unreadable(ValueError):
    """The message is not an event that this release can use."""


class _Event(Frozen):
    version: Literal[1] = 1
    time: Moment


class ObjectSeen(_Event):
    type: Literal["ObjectSeen"] = "ObjectSeen"
    namespace: NamespaceName
    kind: Name
    object: Facts

    @property
    def name(self) -> str:
        return self.object.name

    @property
    def resource_version(self) -> str:
        return self.object.resource_version


class ObjectGone(_Event):
    type: Literal["ObjectGone"] = "ObjectGone"
    namespace: NamespaceName
    kind: Name
    name: Name
    resource_version: str = ""


class Approval(Frozen):
    """Who a consent's annotation says approved it."""

    by: str = Field(default="", exclude_if=is_unset)
    verified: bool = Field(default=False, exclude_if=is_unset)
    """Admission made sure that this user wrote the name, and that nobody else has changed the spec since."""
    generation: int = Field(default=0, exclude_if=is_unset)
    guarded: bool = Field(default=False, exclude_if=is_unset)
    """The admission policy was installed when this was read, so any later change has passed it."""


class Version(Frozen):
    """Which object a decision rested on. An auditor joins this with the API server's audit log."""

    uid: str = ""
    resource_version: str = ""
    field_manager: str = Field(default="", exclude_if=is_unset)
    annotations: dict[str, str] = Field(default_factory=dict, exclude_if=is_unset)
    """The annotations that --record-annotations names. Like the field manager, their writer chose them."""
    approval: Approval | None = Field(default=None, exclude_if=is_unset)

    @property
    def approver(self) -> tuple[str, bool] | None:
        """The name, and whether it is verified."""
        return (self.approval.by, self.approval.verified) if self.approval and self.approval.by else None


class Terms(Frozen):
    """The bounds that a consent set."""

    ceiling: Ceiling | None = None
    expires: AwareDatetime | None = None


class Tenancy(Frozen):
    """One consent together with the manager that it names."""

    consent_kind: KindName
    consent: Name
    manager: ManagerRef

    @property
    def key(self) -> str:
        named = self.manager.as_named
        return f"{self.consent_kind}/{self.consent}/{named.namespace}/{named.name}"


class Lapse(Frozen):
    """A time in which a grant was kept until its deadline, though a side no longer agreed."""

    since: Moment
    until: Moment | None = None


def lapses_after(before: tuple[Lapse, ...], ending: Ending | None, time: datetime) -> tuple[Lapse, ...]:
    """The lapses of an entry of history, once its grant has this ending."""
    has_lapsed = ending is not None and ending.cause not in (Reason.EXPIRED, Reason.MANAGER_UNREADABLE)
    if has_lapsed == bool(before and before[-1].until is None):
        return before
    if has_lapsed:
        return (*before[-_MOST_LAPSES:], Lapse(since=time))
    return (*before[:-1], Lapse(since=before[-1].since, until=time))


class TenancyChanged(_Event):
    type: Literal["TenancyChanged"] = "TenancyChanged"
    namespace: NamespaceName
    tenancy: Tenancy
    state: State | None
    """None once the consent is gone and nothing of it is left."""
    reason: Reason
    message: str
    rights: tuple[Right, ...] = ()
    labels: tuple[str, ...] = ()
    listed: bool = False
    """Whether the namespace belongs on the manager's list."""
    ending: Ending | None = Field(default=None, exclude_if=is_unset)
    """The deadline of the access, if it has one."""
    lapses: tuple[Lapse, ...] = Field(default=(), exclude_if=is_unset)
    """The lapses within this entry of history. An ending does not start a new entry."""
    revoked: bool = False
    """Whether access ended with this change."""
    consent_version: Version = Version()
    manager_version: Version = Version()
    terms: Terms | None = Field(default=None, exclude_if=is_unset)
    """None for a kind of consent that has none, and where they were not recorded."""
    since: Moment
    """When the present state began."""
    changed_at: Moment
    """The entry of history that this belongs to. Saying the same again keeps it, so that it adds none."""
    recovered: bool = False
    """The tenancy is older than this log."""
    check: AccessCheck | None = Field(default=None, exclude_if=is_unset)
    """None where no check has found anything, and for a revocation that has not been checked."""

    @property
    def granted(self) -> bool:
        return bool(self.rights or self.labels)

    @property
    def ended_all(self) -> bool:
        """Whether the namespace itself is gone, so that no access can remain."""
        return self.reason is Reason.NAMESPACE_DELETED

    @property
    def unchecked(self) -> tuple[str, ...]:
        """What is not known of the controller's real access, and why."""
        if self.revoked and not (self.check and self.check.revoked_at) and not self.ended_all:
            return ("whether access remains is not checked: no worker has asked the authorizer",)
        return self.check.unchecked if self.check else ()


class RoleChanged(Frozen):
    """The rules of a role that the managers of one namespace are granted."""

    version: Literal[2] = 2
    time: Moment
    type: Literal["RoleChanged"] = "RoleChanged"
    namespace: NamespaceName
    """The namespace of the managers."""
    role_kind: Literal["Role", "ClusterRole"]
    role: Name
    since: Moment
    rules: tuple[Rule, ...] | None
    """None from when they could no longer be read. A role that does not exist has none."""
    brief: str = ""

    @property
    def key(self) -> str:
        return f"{self.role_kind}/{self.role}"


class ConfinementChanged(Frozen):
    """Whether one manager's accounts reach every namespace. Each event holds the whole answer."""

    version: Literal[3] = 3
    time: Moment
    type: Literal["ConfinementChanged"] = "ConfinementChanged"
    namespace: NamespaceName
    """The namespace of the manager."""
    manager_kind: KindName
    manager_name: Name
    since: Moment
    accounts: tuple[str, ...] = ()
    """The ServiceAccounts that were asked about."""
    bindings: tuple[Remaining, ...] = ()
    """The ClusterRoleBindings that were found."""
    intended: bool = False
    """It is an Argo CD that is meant to be cluster-wide, so its bindings raise no alarm."""
    unchecked: str = ""
    """Why there is no answer."""
    gone: bool = False
    """The manager was deleted, so its accounts are no longer asked about."""

    @classmethod
    def about(cls, manager: ManagerRef, time: datetime) -> "ConfinementChanged":
        home, kind, name = manager.namespace, manager.kind, manager.name
        return cls(time=time, since=time, namespace=home, manager_kind=kind, manager_name=name)

    @property
    def manager(self) -> ManagerRef:
        return ManagerRef(kind=self.manager_kind, namespace=self.namespace, name=self.manager_name)

    @property
    def key(self) -> str:
        return f"{self.manager_kind}/{self.manager_name}"

    def says_the_same(self, other: "ConfinementChanged") -> bool:
        return other.model_copy(update={"time": self.time, "since": self.since}) == self

    @property
    def is_confined(self) -> bool:
        return not (self.bindings or self.unchecked or self.gone)

    @property
    def is_alarming(self) -> bool:
        return bool(self.bindings) and not self.intended

    @property
    def message(self) -> str:
        if self.bindings:
            named = "; ".join(one.sentence for one in self.bindings)
            return f"{self.manager} reaches every namespace, whatever is agreed: {named}"
        if not self.is_confined:
            return f"whether {self.manager} is confined is not checked: {self.unchecked or 'it was deleted'}"
        return f"no ClusterRoleBinding was found that lets {', '.join(self.accounts)} into other namespaces"

    @property
    def condition(self) -> tuple[bool | None, str, str]:
        """The status, reason and message of the condition Confined."""
        if self.bindings:
            return False, "ClusterWideAccess", self.message
        return (True, "NoClusterWideAccess", self.message) if self.is_confined else (None, "NotChecked", self.message)


class LogCompacted(_Event):
    type: Literal["LogCompacted"] = "LogCompacted"
    before: Moment
    """From when the log is whole."""
    through: dict[int, int]
    """For each partition, the highest sequence that was ever removed."""

    @property
    def namespace(self) -> str:
        return subjects.NO_NAMESPACE


Observation = ObjectSeen | ObjectGone
Event = ObjectSeen | ObjectGone | TenancyChanged | RoleChanged | ConfinementChanged | LogCompacted
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="type")])


def now() -> datetime:
    return datetime.now(UTC)


def compaction_subject(log: str) -> str:
    return subjects.subject(log, subjects.NO_NAMESPACE, subjects.OUTCOME, *_COMPACTION)


def subject_of(log: str, event: Event) -> str:
    family = subjects.OBSERVATION if isinstance(event, Observation) else subjects.OUTCOME
    return subjects.subject(log, event.namespace, family, *_kind_and_name(event))


def _kind_and_name(event: Event) -> tuple[str, str]:
    """These identify the event's subject, and its row in SQL."""
    if isinstance(event, TenancyChanged):
        return TENANCY, event.tenancy.key
    if isinstance(event, RoleChanged | ConfinementChanged):
        return RULES if isinstance(event, RoleChanged) else CONFINEMENT, event.key
    return _COMPACTION if isinstance(event, LogCompacted) else (event.kind, event.name)


def parse(log: str, subject: str, data: bytes) -> Event:
    """NATS rights cover subjects, not bodies, so a body counts only on the subject that belongs to it."""
    try:
        event = EVENT.validate_json(data)
    except ValidationError as error:
        raise Unreadable(_why_unreadable(data, error)) from error
    if subject_of(log, event) != subject:
        raise Unreadable("its body does not belong on its subject")
    if len(data) > _MAX_KEY_BYTES and len("".join(_kind_and_name(event)).encode()) > _MAX_KEY_BYTES:
        raise Unreadable("its names are too long")
    return event


def _why_unreadable(data: bytes, error: ValidationError) -> str:
    try:
        body = orjson.loads(data)
    except orjson.JSONDecodeError:
        return "it is not JSON"
    version = body.get("version") if isinstance(body, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        return f"it has format version {version}, and this release reads up to {FORMAT_VERSION}"
    # The content could be anything, so this gives only the field and the kind of error.
    first = error.errors()[0]
    return plain(f"{'.'.join(map(str, first['loc'])) or 'type'}: {first['type']}")
