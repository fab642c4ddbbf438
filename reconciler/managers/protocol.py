"""What Tenantry asks of a kind of manager. A kind subclasses this, and overrides the defaults that do not suit it."""

from abc import abstractmethod
from typing import Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from tenantry.model import authorship, conditions, marks
from tenantry.model.events import Terms
from tenantry.model.extract import identity_of
from tenantry.model.facts import Author, ConsentFacts, Grant, ManagerFacts, ManagerRef
from tenantry.model.kinds import Kind
from tenantry.model.names import digest, plain, shortened
from tenantry.model.patterns import MAX_PATTERNS
from tenantry.model.shapes import Body, Malformed, as_object, as_text, metadata_of
from tenantry.reconciler.domain.decision import Offer, RoleRules, Verdict, Why
from tenantry.reconciler.domain.policy import Policy
from tenantry.reconciler.domain.rights import Need

S = TypeVar("S", bound="Spec")


class Spec(BaseModel):
    """The shape of a part of a spec. Fields that it does not name are ignored."""

    model_config = ConfigDict(strict=True, alias_generator=to_camel)

    @classmethod
    def of(cls: type[S], spec: object) -> S:
        """Raises Malformed, naming the first field that has another shape."""
        try:
            return cls.model_validate({} if spec is None else spec)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            field = plain(".".join(map(str, ("spec", *first["loc"]))))
            wrong = "it should be an object" if first["type"] == "model_type" else first["msg"].lower()
            raise Malformed(f"{field} is wrong ({wrong}): correct it") from None


class ManagerKind(Protocol):
    manager: Kind
    consent: Kind
    consent_field: str
    """The field of a consent that holds the manager's namespace."""
    accounts_field: str = "its spec"
    """Where the names of the ServiceAccounts that are granted come from."""
    crds_hint: str = "Install them"
    """How to get its CRDs, if they are not Tenantry's."""
    has_own_crds: bool = False
    """Whether `tenantry crds` prints its CRDs."""
    condition: str = conditions.READY
    """The type of our condition on a consent."""
    list_kind: Kind | None = None
    """Where a manager's list of tenants lives: in a Secret, as Argo CD keeps it, or in a ConfigMap of ours."""
    has_status: bool = False
    """Whether all of the status of the manager and of the consent is ours to write."""
    has_terms: bool = False
    """Whether its consent can have a ceiling and an expiry."""
    has_events: bool = False
    """Whether each change to a tenancy also gets a Kubernetes Event on its consent."""
    can_adopt: bool = False
    """Whether `tenantry adopt` can take over RBAC that an operator made for it."""
    operator_label: str | None = None
    """The Namespace label that such an operator takes as a grant, whichever kind of manager has it set."""

    # Its facts.

    @abstractmethod
    def manager_fields(self, spec: object, status: Body) -> Body:
        """Fields of ManagerFacts, with `allow` and `deny` among them. Raises Malformed, and nothing else."""

    @abstractmethod
    def consent_fields(self, spec: object) -> Body:
        """Fields of ConsentFacts, with `manager` among them. Raises Malformed, and nothing else."""

    def read_manager(self, body: Body) -> ManagerFacts:
        """Never raises. A manager that cannot be read has a `problem`, and allows nobody."""
        try:
            fields = self.manager_fields(body.get("spec"), as_object(body.get("status")))
            if len(fields["allow"]) + len(fields["deny"]) > MAX_PATTERNS:
                problem = f"it has more than {MAX_PATTERNS} patterns: shorten it"
                fields |= {"allow": (), "deny": fields["deny"][:MAX_PATTERNS], "problem": problem}
            fields |= {side: tuple(map(plain, fields[side])) for side in ("allow", "deny")}
        except Malformed as error:
            fields = {"problem": str(error)}
        namespace = plain(as_text(metadata_of(body).get("namespace")))
        common = _common(body)
        common["reported_generation"] = common["generation"] if self.has_status else 0
        common["degraded"] = conditions.report_of(body, conditions.DEGRADED) if self.has_status else None
        return ManagerFacts(**common, **fields, kind=self.manager.name, namespace=namespace)

    def read_consent(self, body: Body) -> ConsentFacts:
        """Never raises. A consent that cannot be read has a `problem`, and agrees to nothing."""
        try:
            fields = self.consent_fields(body.get("spec"))
        except Malformed as error:
            fields = {"manager": ManagerRef(kind=self.manager.name, namespace=""), "problem": str(error)}
        fields |= {"reports": conditions.reports_of(body), "degraded": conditions.report_of(body, conditions.DEGRADED)}
        status, annotations = as_object(body.get("status")), marks.annotations_of(body)
        annotations = {key: value for key, value in annotations.items() if key != marks.LAST_APPLIED}
        fields["shown"] = conditions.digest_of_terms(status) if self.has_status else ""
        fields["annotated"] = digest(annotations) if annotations else ""
        return ConsentFacts(**_common(body), **fields, kind=self.consent.name)

    # What it offers.

    @abstractmethod
    def offer(self, manager: ManagerFacts, policy: Policy) -> Offer:
        """What the manager asks for in each tenant."""

    def permitted(self, asked: Offer, manager: ManagerRef, policy: Policy) -> tuple[Offer, list[Why]]:
        """As much of an offer, or of an earlier grant, as the administrator allows, and why no more."""
        return asked, []

    def accepted(self, asked: Offer, consent: ConsentFacts, roles: RoleRules) -> tuple[Offer, list[Why]]:
        """As much of an offer as the consent accepts, and why no more."""
        return asked, []

    def allowed(
        self, asked: Offer, manager: ManagerRef, policy: Policy, consent: ConsentFacts | None, roles: RoleRules
    ) -> tuple[Offer, list[Why]]:
        """What is both permitted and accepted."""
        permitted, withheld = self.permitted(asked, manager, policy)
        given, more = self.accepted(permitted, consent, roles) if consent else (permitted, [])
        return given, withheld + more

    def grantable(self, manager: ManagerFacts, policy: Policy) -> tuple[Offer, list[Why]]:
        """What the manager gets in a tenant that accepts everything."""
        return self.permitted(self.offer(manager, policy), manager.ref, policy)

    def spellings(self, manager: ManagerRef, account: str) -> tuple[str, ...]:
        """The names under which this ServiceAccount is bound. It is enough that one of them exists."""
        return (account,)

    def accounts_meant(
        self, manager: ManagerRef, missing: str, existing: set[str], policy: Policy
    ) -> tuple[str, list[str]] | None:
        """The option that names a missing ServiceAccount, and those that may be meant. None if no option does."""
        return None

    def policy_behind(self, grant: Grant, policy: Policy) -> Policy:
        """The policy, changed as little as this grant needs. `plan` goes by it when the workers' is not known."""
        return policy

    def ignored(self, policy: Policy) -> Why | None:
        """Why this kind is neither watched nor read. What it was given is taken back."""
        return None

    def is_optional(self, policy: Policy) -> bool:
        """Whether a cluster without its CRDs is in order."""
        return not self.has_own_crds

    def refusal(self, policy: Policy) -> Why | None:
        """Why every consent of this kind is refused."""
        return None

    def hold(self, manager: ManagerFacts, policy: Policy) -> Why | None:
        """Why this manager keeps what it has, but is given nothing and has nothing repaired."""
        return None

    def annotate(self, verdict: Verdict, policy: Policy) -> Verdict:
        """The verdict, with whatever this kind adds to its message."""
        return verdict

    def condition_type(self, verdict: Verdict, consent: ConsentFacts, policy: Policy) -> str:
        return self.condition

    # Its list.

    def has_lists(self, policy: Policy) -> bool:
        """Whether Tenantry writes this kind's lists at all."""
        return self.list_kind is not None

    def is_listing(self, manager: ManagerFacts, policy: Policy) -> bool:
        """Whether this manager has a list that Tenantry keeps."""
        return self.has_lists(policy) and bool(manager.config_map)

    # Its operator.

    def is_operators(self, kind: str, rbac: Body, home: str) -> bool:
        """Whether this Role or RoleBinding in a tenant is one that the operator makes for a manager in `home`."""
        return False

    def is_operators_account(self, name: str) -> bool:
        """Whether the operator gives the access to this ServiceAccount of the manager's namespace."""
        return False

    def operator_reads_consents(self, policy: Policy) -> bool:
        """Whether the operator gives access for a consent of this kind by itself, with or without the label."""
        return False

    # The rights that a worker needs for it, beyond reading both sides and writing the consent's status.

    def needs_in_tenant(self, policy: Policy) -> set[Need]:
        return set()

    def needs_at_home(self, manager: ManagerFacts, policy: Policy) -> set[Need]:
        return set()

    # How messages and fixes name its fields.

    @abstractmethod
    def rules_field(self, part: str) -> str:
        """The manager's field for "allow", "deny" or "selector", or with "" for all its rules."""

    @abstractmethod
    def rule_entry(self, pattern: str, *, allow: bool) -> str:
        """One rule, as its author would recognise it."""

    @abstractmethod
    def naming(self, manager: ManagerRef) -> Body:
        """The spec of a consent that names this manager."""

    def bounding(self, terms: Terms) -> Body:
        """The part of a consent's spec that sets these terms."""
        return {}

    def allowing(self, manager: ManagerFacts, tenant: str) -> Body | list[Body]:
        """A patch that makes the manager allow one more namespace: a JSON patch, or a merge patch for the first."""
        return self._appending(tenant, has_list=bool(manager.allow))

    def _appending(self, entry: object, *, has_list: bool) -> Body | list[Body]:
        *path, last = self.rules_field("allow").split(".")
        if has_list:
            return [{"op": "add", "path": "/".join(["", *path, last, "-"]), "value": entry}]
        patch: Body = {last: [entry]}
        for key in reversed(path):
            patch = {key: patch}
        return patch

    def naming_hint(self, consent: ConsentFacts) -> str:
        """What to check when a consent seems to name the wrong manager."""
        return f"check {self.consent_field} of {consent.kind} {consent.name}"


def _common(body: Body) -> Body:
    author = Author.model_construct(
        field_manager=shortened(authorship.last_write(body, "spec")[0], 128),
        annotations=tuple(marks.annotations_of(body).items()),
    )
    return identity_of(body) | {"created": plain(as_text(metadata_of(body).get("creationTimestamp"))), "author": author}
