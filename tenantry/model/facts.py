"""What Tenantry knows of each kind of object: the allow-list of what may enter the log and SQL."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints

from tenantry.model.names import digest
from tenantry.model.reasons import Reason
from tenantry.model.rules import Rule

# PostgreSQL cannot store NUL, nor index a long key.
MAX_NAME_LENGTH = 600
Name = Annotated[str, StringConstraints(max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00]*$")]
NamespaceName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")]
KindName = Annotated[str, StringConstraints(pattern=r"^[A-Z][A-Za-z0-9]{0,62}$")]
# Bounded, so that every time can be converted to any zone and stored.
Moment = Annotated[AwareDatetime, Field(ge=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))]
MAX_CONSENTS = 100
"""The most consents of one kind that are read in one namespace. It bounds the work that one tenant can cause."""
# A consent for these kinds names only a namespace. That is a stored format, since it decides a tenancy's key.
_NAMED_BY_NAMESPACE = ("ArgoCD",)


def is_storable(name: str) -> bool:
    return len(name) <= MAX_NAME_LENGTH and "\x00" not in name


def is_unset(value: object) -> bool:
    """A rare field is stored only when it is set."""
    return not value


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class ManagerRef(Frozen):
    kind: KindName
    namespace: Name
    name: Name = ""
    """Empty where a NamespaceManagement names a namespace in which no instance has been found."""

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.name else f"{self.kind} in {self.namespace}"

    @property
    def mark(self) -> str:
        """How the annotation on our objects names this manager."""
        return f"{self.kind}/{self.namespace}/{self.name}"

    @property
    def as_named(self) -> "ManagerRef":
        """As much of this as a consent spells out."""
        return _ref(self.kind, self.namespace, "") if self.kind in _NAMED_BY_NAMESPACE else self


@lru_cache(maxsize=1024)
def _ref(kind: KindName, namespace: str, name: str) -> ManagerRef:
    """Cached, since one pass asks for the same few references dozens of times."""
    return ManagerRef(kind=kind, namespace=namespace, name=name)


class Right(Frozen):
    """One RoleBinding in a tenant, for a ServiceAccount of the manager's namespace."""

    binding: Annotated[Name, StringConstraints(pattern=r"^[a-z0-9][-a-z0-9.]*$")]
    service_account: Name
    role_kind: Literal["Role", "ClusterRole"]
    role: Name

    @property
    def role_key(self) -> str:
        return f"{self.role_kind}/{self.role}"


class Ending(Frozen):
    """The deadline of a grant. It can be brought forward, or dropped if both sides agree. Only a drain puts it off."""

    cause: Reason
    listed_until: Moment
    """When the tenant leaves the manager's list."""
    at: Moment
    """When the RBAC and the labels go."""
    draining: bool = Field(default=False, exclude_if=is_unset)
    """Our finalizer keeps the RBAC in force while the namespace is being deleted."""


class Grant(Frozen):
    manager: ManagerRef
    consents: tuple[Name, ...] = ()
    rights: tuple[Right, ...] = ()
    labels: tuple[Name, ...] = ()
    """Keys of Namespace labels. The value of each is the manager's namespace."""
    unlisted: bool = Field(default=False, exclude_if=is_unset)
    """No list names the tenant, so its access can end at once. The manager may be gone by the time this is needed."""
    ending: Ending | None = Field(default=None, exclude_if=is_unset)
    expires: Moment | None = Field(default=None, exclude_if=is_unset)
    """When the last of its consents expires. It is needed if they cannot be read then."""


class Report(Frozen):
    """A status condition on a consent, without its text."""

    digest: str
    installation: str | None = None
    generation: int = 0
    true: bool = False


class Answer(Frozen):
    """The fields of ConsentFacts that our write of its status sets."""

    reports: dict[str, Report]
    shown: str = Field(default="", exclude_if=is_unset)


class Expects(Frozen):
    """What a claim's Roles and RoleBindings hold, beyond what its grants say. See `tenantry.model.claimed`."""

    roles: dict[Name, str] = Field(default_factory=dict, exclude_if=is_unset)
    """The `content` of each Role."""
    extra_labels: tuple[str, ...] = Field(default=(), exclude_if=is_unset)
    extra_annotations: tuple[str, ...] = Field(default=(), exclude_if=is_unset)
    extras: str = ""
    """These three are as in OwnedFacts, for every Role and RoleBinding."""


class Claim(Frozen):
    """The annotation on a tenant's Namespace that records, on the cluster itself, what was given there."""

    version: Literal[1] = 1
    grants: tuple[Grant, ...] = ()
    labels: dict[str, str] = {}
    """The labels that Tenantry set, as against those that it found."""
    expects: Expects | None = Field(default=None, exclude_if=is_unset)

    def grant_to(self, named: ManagerRef) -> Grant | None:
        return next((grant for grant in self.grants if grant.manager.as_named == named), None)


NO_CLAIM = Claim()


class Identity(Frozen):
    name: Name
    uid: Name = ""
    resource_version: str = ""
    generation: int = 0
    deleting: bool = False

    def fingerprint(self) -> str:
        """Changes exactly when something that a worker reads has changed."""
        return digest(self.model_dump(mode="json", exclude={"resource_version", "generation", "claimed_at"}))

    def intent(self) -> str:
        """Changes when a person acts, and not when Tenantry's own writes come back."""
        return f"{self.uid}/{self.generation}"


class NamespaceFacts(Identity):
    type: Literal["namespace"] = "namespace"
    labels: dict[str, str] = {}
    installation: str | None = None
    claim: Claim = Field(default_factory=lambda: NO_CLAIM)  # A plain default would be copied each time.
    claimed_at: AwareDatetime | None = Field(default=None, exclude_if=is_unset)
    """When the claim was last written, by the API server's record."""
    untracked: bool = Field(default=False, exclude=True)
    """It has no managedFields. Only a live read knows this."""
    misnamed: bool = False
    """The annotation that names the installation was removed or overwritten."""
    copied: bool = False
    """Someone other than Tenantry wrote the claim here. What it lists is cleaned up, but it is no proof of the past."""
    drained: bool = Field(default=False, exclude_if=is_unset)
    """It is being deleted, and no finalizer but ours is left on what it holds."""
    draining: bool = Field(default=False, exclude_if=is_unset)
    """It is being deleted, and something in it still has our finalizer."""
    deleted_at: AwareDatetime | None = Field(default=None, exclude=True)
    """When its deletion began, to the second. Only a live read has this."""

    def grants_by(self, installation: str) -> tuple[Grant, ...]:
        """The claim's grants, or none if the claim is another installation's."""
        return self.claim.grants if self.installation == installation else ()

    def own_labels(self) -> dict[str, str]:
        return {key: value for key, value in self.claim.labels.items() if self.labels.get(key) == value}

    def foreign_label(self, key: str) -> str | None:
        """Its value, unless Tenantry set it."""
        value = self.labels.get(key)
        return None if value == self.claim.labels.get(key) else value

    def foreign_labels(self) -> dict[str, str]:
        own = self.own_labels()
        return {key: value for key, value in self.labels.items() if key not in own}

    def intent(self) -> str:
        return digest([self.uid, self.deleting, self.foreign_labels()])


class Ceiling(Frozen):
    cluster_roles: tuple[str, ...] | None = ()
    """None if the rules alone decide."""
    labels: tuple[str, ...] = ()
    rules: tuple[Rule, ...] | None = Field(default=None, exclude_if=lambda rules: rules is None)


class Author(Frozen):
    """What an object says of who made it. Only a live read has this, and only a chosen part is ever recorded."""

    field_manager: str = ""
    annotations: tuple[tuple[str, str], ...] = ()


class ConsentFacts(Identity):
    type: Literal["consent"] = "consent"
    kind: KindName
    created: str = ""
    manager: ManagerRef
    ceiling: Ceiling | None = None
    expires: AwareDatetime | None = None
    problem: str | None = None
    reports: dict[str, Report] = {}
    degraded: Report | None = Field(default=None, exclude_if=is_unset)
    shown: str = Field(default="", exclude_if=is_unset)
    """A digest of what its status lists as asked and granted. Empty if its CRD has no room for that."""
    annotated: str = Field(default="", exclude_if=is_unset)
    """A digest of its annotations."""
    author: Author | None = Field(default=None, exclude=True)

    @property
    def is_unanswered(self) -> bool:
        """It has no condition but its CRD's default, or an operator's."""
        return not any(report.installation for report in self.reports.values())

    @property
    def is_granted_quietly(self) -> bool:
        """Whether its first status needs no event. With an expiry it does, since that event schedules the warnings."""
        return not self.expires and any(report.true and report.installation for report in self.reports.values())

    @property
    def bounds_rules(self) -> bool:
        return self.ceiling is not None and self.ceiling.rules is not None

    def fingerprint(self) -> str:
        # The generation counts here, since the consent's status has to repeat it.
        return digest(self.model_dump(mode="json", exclude={"resource_version"}))

    def intent(self) -> str:
        return "/".join(filter(None, (super().intent(), self.annotated)))


class Requirement(Frozen):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, value: str | None) -> bool:
        """`value` is the label's, or None if there is no such label."""
        return {
            "In": value in self.values,
            "NotIn": value not in self.values,
            "Exists": value is not None,
            "DoesNotExist": value is None,
        }.get(self.operator, False)


class ManagerFacts(Identity):
    type: Literal["manager"] = "manager"
    kind: KindName
    namespace: Name
    created: str = ""
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    selector: tuple[Requirement, ...] = ()
    problem: str | None = None
    reported_generation: int = 0
    """The generation if we write this kind's status, and otherwise 0, so that edits of unread fields log nothing."""
    degraded: Report | None = Field(default=None, exclude_if=is_unset)
    """Its condition Degraded, if we write this kind's status."""
    author: Author | None = Field(default=None, exclude=True)
    # Of a Manager:
    grants: tuple[tuple[Name, Name], ...] = ()
    """Pairs of ServiceAccount and ClusterRole."""
    label: Name | None = None
    config_map: str | None = None
    restart: tuple[str, ...] = ()
    # Of an ArgoCD:
    controller: bool = True
    server: bool = True
    terminal: bool = False
    operated: bool = False

    @property
    def ref(self) -> ManagerRef:
        return _ref(self.kind, self.namespace, self.name)


class OwnedFacts(Identity):
    """A Role or RoleBinding that carries our mark."""

    type: Literal["owned"] = "owned"
    kind: Literal["Role", "RoleBinding"]
    manager: str = ""
    content: str = ""
    role: str = ""
    marked: bool = True
    """Whether both the label and the annotation are in place."""
    adopted: bool = False
    """It gave access before it became ours."""
    draining: bool = Field(default=False, exclude_if=is_unset)
    """It has our finalizer."""
    extra_labels: tuple[str, ...] = ()
    extra_annotations: tuple[str, ...] = ()
    """These two are the keys that the administrator's options added."""
    extras: str = ""
    """A digest of their values, and of the annotation that keeps the object from being copied."""


class DriftFacts(Identity):
    """What differs from a namespace's claim. Its name is the namespace's."""

    type: Literal["drift"] = "drift"
    objects: tuple[str, ...] = ()
    """As `Kind/name`: RBAC that is missing, altered or unclaimed, and consents whose status is missing."""


class WatchedFacts(Identity):
    """An object of which only the identity and a digest are kept."""

    type: Literal["watched"] = "watched"
    content: str = ""
    status: str = Field(default="", exclude_if=is_unset)
    """A digest of the status, if a handler made the object or its kind is in `--watch-status`."""
    owner: tuple[Name, Name] | None = Field(default=None, exclude_if=is_unset)
    """If a handler made it, the GROUP/VERSION/Kind and the name of the object that was being handled."""


Facts = Annotated[
    NamespaceFacts | ConsentFacts | ManagerFacts | OwnedFacts | DriftFacts | WatchedFacts, Field(discriminator="type")
]
