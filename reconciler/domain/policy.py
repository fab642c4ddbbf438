"""What the administrator has decided. Workers store it, so that other commands can reason as they do.

A field that is declared with `_option` is also an option of the command line, with that default and help text. It
takes its stored form or the text that a person writes. A bad value raises a UsageError that names the flag.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo

from tenantry.model import marks
from tenantry.model.errors import UsageError
from tenantry.model.names import is_namespace, is_object_name, quoted
from tenantry.model.patterns import compile_patterns, entries, namespace_globs
from tenantry.model.times import duration

SETTING = "policy"
DEFAULT_PROTECTED = ("kube-*", "openshift-*")
_MOST_METADATA = 32

_Shape = Callable[[str], object]
_is_role = re.compile(r"[^\s/%*$]{1,253}").fullmatch
_is_key = re.compile(r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.A).fullmatch
_is_label_value = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.A).fullmatch
_is_annotation_value = re.compile(r"(?s).{0,4096}").fullmatch


def _seconds(flag: str, value: str | float | None, least: float = 0) -> float | None:
    return duration(flag, value, least=least) if isinstance(value, str) else value


def _name(flag: str, text: str | None, shape: _Shape) -> str | None:
    if text and not shape(text):
        raise UsageError(f"{flag} {quoted(text)} is not a valid name, and globs are not taken here")
    return text or None


def _names(flag: str, texts: Sequence[str], shape: _Shape) -> list[str | None]:
    return [_name(flag, text, shape) for text in entries(texts)]


def _some_globs(flag: str, texts: Sequence[str]) -> tuple[str, ...]:
    if not (globs := namespace_globs(flag, texts)) and texts:
        raise UsageError(f"{flag} names no namespace: list some, or leave it unset for the default")
    return globs


def _protected(flag: str, texts: Sequence[str]) -> tuple[str, ...]:
    # An empty value, as an unset variable in a script gives, must not lift the protection.
    return DEFAULT_PROTECTED if texts and not any(texts) else _some_globs(flag, texts)


def _recorded(flag: str, texts: Sequence[str]) -> list[str | None]:
    if marks.LAST_APPLIED in (keys := _names(flag, texts, _is_key)):
        raise UsageError(f"{flag} cannot name {marks.LAST_APPLIED}, which may hold secrets")
    if len(keys) > _MOST_METADATA:
        raise UsageError(f"{flag} has more than {_MOST_METADATA} entries")
    return keys


def _metadata(flag: str, given: Sequence[str] | dict[str, str], shape: _Shape) -> dict[str, str]:
    """Each text is KEY=VALUE entries, or one JSON object."""
    found: dict[str, str] = {}
    for key, value in (
        given.items() if isinstance(given, dict) else (one for text in given for one in _pairs(flag, text))
    ):
        if not _is_key(key):
            raise UsageError(f"{flag} {quoted(key)} is not a valid key")
        if key.startswith("tenantry.dev/") or key in (marks.MANAGED_BY, marks.NO_PROPAGATION):
            raise UsageError(f"{flag} cannot set {key}, which Tenantry sets itself")
        if not isinstance(value, str) or not shape(value):
            raise UsageError(f"{flag} gives {key} a value that Kubernetes would refuse, or that is too long")
        if found.setdefault(key, value) != value:
            raise UsageError(f"{flag} gives {key} two values")
    if len(found) > _MOST_METADATA:
        raise UsageError(f"{flag} has more than {_MOST_METADATA} entries")
    return dict(sorted(found.items()))


def _pairs(flag: str, text: str) -> list[tuple[str, object]]:
    if text.lstrip().startswith("{"):
        try:
            return list(json.loads(text).items())
        except ValueError as error:
            raise UsageError(f"{flag} starts like JSON, but is not: {error}") from error
    pairs = [entry.partition("=") for entry in entries([text])]
    if odd := next((key for key, equals, _ in pairs if not equals), None):
        raise UsageError(f'{flag} {quoted(odd)} is not KEY=VALUE. For a value with a comma, write {{"KEY": "VALUE"}}')
    return [(key.strip(), value.strip()) for key, _, value in pairs]


def _option(
    default: Any, text: str, form: str = "", read: Callable[[str, Any], object] | None = None, **names: str
) -> Any:
    """`form` is shown in the help, and `read` checks a value. `names` may hold `option` and one more `variable`."""
    field = Field(default, title=form, description=text, validate_default=True, json_schema_extra=dict(names))

    def validate(value: object, info: ValidationInfo) -> object:
        flag = flag_of(names.get("option") or str(info.field_name))
        return read(flag, value) if read else value

    field.metadata.append(BeforeValidator(validate))
    return field


_duration = partial(_option, form="DURATION", read=_seconds)
_role = partial(_option, None, form="NAME", read=partial(_name, shape=_is_role))
_account = partial(_option, None, form="NAME", read=partial(_name, shape=is_object_name))


class Policy(BaseModel):
    # The validator is built at first use, since every command imports this class and few validate a policy.
    model_config = ConfigDict(frozen=True, defer_build=True)

    installation: str = "default"
    argocd: Literal["auto", "full", "label", "off"] = _option(
        "auto",
        "full: own all of Argo CD's access. label: only the label, beside argocd-operator. "
        "auto: full, until an instance shows an operator. off: ignore Argo CD.",
    )
    argocd_enabled: bool = _option(
        True,
        "If false, every grant to Argo CD is withdrawn.",
        option="allow_namespace_management",
        variable="ALLOW_NAMESPACE_MANAGEMENT_IN_NAMESPACE_SCOPED_INSTANCES",
    )
    controller_cluster_role: str | None = _role(
        "Bind Argo CD's controller to this, not to a Role.", variable="CONTROLLER_CLUSTER_ROLE"
    )
    server_cluster_role: str | None = _role(
        "Bind Argo CD's server to this, not to a Role.", variable="SERVER_CLUSTER_ROLE"
    )
    controller_service_account: str | None = _account("By default, INSTANCE-argocd-application-controller.")
    server_service_account: str | None = _account("By default, INSTANCE-argocd-server.")
    cluster_config_namespaces: tuple[str, ...] = _option(
        (),
        "Argo CD instances there are cluster-scoped, and get no list of namespaces.",
        "GLOBS",
        namespace_globs,
        option="argocd_cluster_config_namespaces",
        variable="ARGOCD_CLUSTER_CONFIG_NAMESPACES",
    )
    remove_operator_leftovers: bool = _option(
        False, "When a grant of argocd-operator's label ends, remove the RBAC and the list entry that it made."
    )
    grantable_cluster_roles: tuple[str, ...] = _option(
        (), "The ClusterRoles that a Manager may be given. By default, none.", "NAMES", partial(_names, shape=_is_role)
    )
    grantable_labels: tuple[str, ...] = _option(
        (), "The labels that a Manager may set. By default, none.", "KEYS", partial(_names, shape=_is_key)
    )
    manager_namespaces: tuple[str, ...] = _option(
        ("*",), "Only these may hold a manager. By default, any.", "GLOBS", _some_globs
    )
    protected_namespaces: tuple[str, ...] = _option(
        DEFAULT_PROTECTED, "These are never tenants. By default, kube-*,openshift-*.", "GLOBS", _protected
    )
    own_namespace: str | None = _option(
        None,
        "Tenantry's own, which is never a tenant. By default, the Pod's.",
        "NS",
        partial(_name, shape=is_namespace),
        variable="POD_NAMESPACE",
    )
    forbidden_grace_seconds: float = _duration(
        "5m",
        "A manager's namespace that answers 403 for this long has withdrawn.",
        read=partial(_seconds, least=1),
        option="forbidden_grace",
    )
    unlist_grace_seconds: float = _duration(
        "5s", "How long access outlasts a tenant's entry on its manager's list.", option="unlist_grace"
    )
    manager_grace_seconds: float | None = _duration(
        None,
        "How long access stays once its manager is deleted, or omits the tenant. "
        "By default, 15m if that ends many tenancies, and otherwise 0.",
        option="manager_grace",
    )
    drain_seconds: float = _duration(
        "10m",
        "How long access may stay in a namespace that is being deleted, for finalizers to be cleared.",
        option="drain_timeout",
    )
    resync_seconds: float = 1200
    restart_seconds: float = _duration(
        "1m", "The least time between two restarts of a Manager's workload.", option="restart_interval"
    )
    rbac_labels: dict[str, str] = _option(
        (),
        "Labels to add to each Role and RoleBinding that is granted. Also JSON.",
        "KEY=VALUE",
        partial(_metadata, shape=_is_label_value),
    )
    rbac_annotations: dict[str, str] = _option(
        (),
        "Annotations to add to each Role and RoleBinding that is granted. As JSON, a value may hold commas.",
        "KEY=VALUE",
        partial(_metadata, shape=_is_annotation_value),
    )
    record_annotations: tuple[str, ...] = _option(
        (), "Annotations of consents and managers to keep in history, such as a ticket.", "KEYS", _recorded
    )
    verify_approvals: bool = _option(
        False, "The chart's admission policy guards tenantry.dev/approved-by, so record new approvals as verified."
    )
    read_cluster_roles: bool = _option(
        True, "Read each granted ClusterRole by name, to record its rules. That takes a cluster-wide right."
    )

    def with_options(self, given: Mapping[str, object]) -> "Policy":
        """This policy with options laid over it, each by its name in OPTIONS. Raises UsageError."""
        changes = {}
        for option, value in given.items():
            is_list = isinstance(Policy.model_fields[OPTIONS[option]].default, tuple)
            changes[OPTIONS[option]] = [value] if is_list and isinstance(value, str) else value
        try:
            return Policy.model_validate(self.model_dump() | changes)
        except ValidationError as error:
            first = error.errors()[0]
            option = next(option for option, field in OPTIONS.items() if field == first["loc"][0])
            raise UsageError(f"{flag_of(option)}: {first['msg']}") from error

    def without_graces(self) -> "Policy":
        """For asking how things will stand once each ending is over."""
        return self.model_copy(update={"unlist_grace_seconds": 0, "manager_grace_seconds": 0, "drain_seconds": 0})

    @property
    def access_labels(self) -> set[str]:
        """The Namespace labels that an operator may take as a grant."""
        return {marks.ARGOCD_MANAGED_BY, *self.grantable_labels}

    def manager_grace(self, *, many: bool) -> float:
        """A grace that was given applies however many tenancies a change ends."""
        return (900 if many else 0) if self.manager_grace_seconds is None else self.manager_grace_seconds

    def protects(self, namespace: str) -> bool:
        return namespace == self.own_namespace or _matches(self.protected_namespaces, namespace)

    def may_manage(self, namespace: str) -> bool:
        return _matches(self.manager_namespaces, namespace)

    def is_cluster_wide(self, argocd_namespace: str) -> bool:
        return _matches(self.cluster_config_namespaces, argocd_namespace)


OPTIONS = {
    str(field.json_schema_extra.get("option", name)): name
    for name, field in Policy.model_fields.items()
    if isinstance(field.json_schema_extra, dict)
}
"""The field that each option sets."""


def flag_of(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _matches(patterns: tuple[str, ...], namespace: str) -> bool:
    return compile_patterns(patterns).first_match(namespace) is not None
