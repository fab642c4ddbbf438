"""Options that several commands share. Those of the policy are declared by the fields of `Policy`."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from typer import Argument, CallbackParam, Context, Option

from tenantry.model.errors import UsageError
from tenantry.process.settings import ClusterSettings, Lookup, NatsSettings, RecordSettings, check_installation
from tenantry.reconciler.domain.policy import OPTIONS, Policy


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"


def refuse_csv(output: Format, command: str) -> None:
    if output is Format.CSV:
        raise UsageError(f"`{command}` prints no list of rows, so it has no CSV: use -o json")


def scope_option(text: str) -> Any:
    """--watch-namespace. ScopeOptions reads its variables: Typer would split them at spaces, and ignore a blank one."""
    return Option(envvar=[], metavar="LIST", help=f"{text} [env var: {', '.join(_SCOPE_VARIABLES)}]")


SCOPE_FORMS = "Names, globs and exclusions, as in ns1,team-*,!team-secret. Repeatable."
_SCOPE_VARIABLES = ("TENANTRY_WATCH_NAMESPACE", "WATCH_NAMESPACE")

Output = Annotated[Format, Option("--output", "-o", help="How to print.")]
InNamespace = Annotated[str | None, Option("--namespace", "-n", metavar="NS", help="Only this namespace.")]
DefaultNamespace = Annotated[
    str | None, Option("--namespace", "-n", metavar="NS", help="For manifests that name none.")
]
OneNamespace = Annotated[str | None, Argument(metavar="NS", help="The namespace.")]
Can = Annotated[
    str | None, Option(metavar="REQUEST", help='Only who may VERB RESOURCE [NAME], as in "create pods/exec".')
]
Selector = Annotated[str | None, Option(metavar="SELECTOR", help="Only namespaces with these labels, as in a=b.")]
MetricsAddress = Annotated[str | None, Option(metavar="HOST:PORT", help="Serve /metrics there.")]
ProbeAddress = Annotated[str | None, Option(metavar="HOST:PORT", help="Serve /healthz and /readyz there.")]
PassNamespaces = Annotated[
    list[str] | None, Option(metavar="LIST", help="More usable namespaces, which the proxy leaves out of lists.")
]
OnLeave = Annotated[
    Literal["keep", "delete"], Option(help="Whether a leaving namespace's objects stay in view, or arrive as deleted.")
]
MemoryLimit = Annotated[str, Option(metavar="SIZE", help="The proxy container's. Requests past it are refused.")]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], Option(help="The least level to log.")]
Server = Annotated[str | None, Option(metavar="URL", help="Ask this `tenantry ui`, not a database or NATS.")]
OfManager = Annotated[
    str | None, Option(metavar="NAMESPACE[/NAME]", help="Only this manager, or any in this namespace.")
]
At = Annotated[str | None, Option(metavar="TIME", help="As of 2027-03-01T09:30:00Z, or 2h for two hours ago.")]
Since = Annotated[str | None, Option(metavar="TIME", help="Only from this time, or this long ago.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Only up to then.")]
Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="The page's port on 127.0.0.1, or 0 for any.")]
DatabaseUrl = Annotated[
    str | None,
    Option(metavar="URL", help="sqlite:///PATH or postgresql://HOST/NAME. By default, SQLite in your data folder."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Write nothing to the cluster, and use separate records.")]
Preview = Annotated[bool, Option("--dry-run", help="Only show what would be done.")]
_INSTALLATION = Option(metavar="NAME", help="The installation's name. By default, the one found, or `default`.")


@dataclass(frozen=True)
class InstallationOptions:
    installation: Annotated[str, _INSTALLATION] = "default"

    def __post_init__(self) -> None:
        check_installation(self.installation)


@dataclass(frozen=True)
class RecordOptions(InstallationOptions, RecordSettings):
    database_url: DatabaseUrl = None
    dry_run: DryRun = False


@dataclass(frozen=True)
class ClusterOptions:
    # KUBECONFIG is not this option's variable: as for kubectl, it is a list, and its files need not exist.
    kubeconfig: Annotated[
        str | None, Option(metavar="FILE", help="By default, KUBECONFIG, ~/.kube/config, or the Pod's account.")
    ] = None
    context: Annotated[str | None, Option(metavar="NAME", help="The kubeconfig's context.")] = None

    def settings(self) -> ClusterSettings:
        return ClusterSettings(self.kubeconfig, self.context)


@dataclass(frozen=True)
class FindOptions(ClusterOptions):
    """Where to look for an installation. With none of these, it is found."""

    installation: Annotated[str | None, _INSTALLATION] = None

    def __post_init__(self) -> None:
        if self.installation is not None:
            check_installation(self.installation)

    @property
    def lookup(self) -> Lookup:
        return Lookup(**vars(self))


@dataclass(frozen=True)
class DatabaseOptions(FindOptions):
    database_url: DatabaseUrl = None


@dataclass(frozen=True)
class SiteOptions(DatabaseOptions):
    dry_run: DryRun = False


@dataclass(frozen=True)
class LookupOptions(SiteOptions):
    server: Server = None


@dataclass(frozen=True, repr=False)
class NatsOptions:
    nats_url: Annotated[
        str | None,
        Option(metavar="URL", help="nats://HOST:PORT, or several. By default, `run`'s private one."),
    ] = None
    nats_user: Annotated[str | None, Option(metavar="NAME", help="The NATS user.")] = None
    nats_password: Annotated[str | None, Option(metavar="TEXT", help="Prefer the variable: a flag shows in `ps`.")] = (
        None
    )
    nats_credentials: Annotated[Path | None, Option(metavar="FILE", help="A NATS credentials file.")] = None
    nats_ca: Annotated[Path | None, Option(metavar="FILE", help="The NATS server's CA.")] = None
    nats_cert: Annotated[Path | None, Option(metavar="FILE", help="A client certificate for NATS.")] = None
    nats_key: Annotated[Path | None, Option(metavar="FILE", help="That certificate's key.")] = None

    def settings(self) -> NatsSettings:
        files = self.nats_credentials, self.nats_ca, self.nats_cert, self.nats_key
        return NatsSettings(self.nats_url or "", self.nats_user, self.nats_password, *files)


@dataclass(frozen=True)
class ScopeOptions:
    watch_namespace: Annotated[list[str] | None, scope_option(f"{SCOPE_FORMS} By default, all namespaces.")] = None
    namespace_selector: Selector = None
    watch_kind: Annotated[
        list[str] | None, Option(metavar="GROUP/VERSION/Kind", help="Also record objects of this kind. Repeatable.")
    ] = None
    watch_status: Annotated[
        list[str] | None,
        Option(metavar="GROUP/VERSION/Kind", help="As --watch-kind, with changes of status. Repeatable."),
    ] = None
    namespaces_per_process: Annotated[
        int | None, Option(min=1, metavar="N", help="For each watcher. By default 1, or 100 in a scope of over 16.")
    ] = None
    watch_timeout: Annotated[
        str | None, Option(metavar="DURATION", help="Of one watch. By default 30s, or 10m with several namespaces.")
    ] = None

    def namespaces(self) -> tuple[list[str], str]:
        """The values, and where they came from."""
        if self.watch_namespace:
            return self.watch_namespace, "--watch-namespace"
        for variable in _SCOPE_VARIABLES:
            if os.environ.get(variable):
                return [os.environ[variable]], variable
        return [], "--namespace-selector" if self.namespace_selector else "default"


class PolicyOptions(dict[str, object]):
    """The options that a flag or a variable set, even to the default: `--argocd auto` wins over a stored `full`."""

    names: ClassVar[Iterable[str]] = OPTIONS

    @classmethod
    def parameters(cls) -> Iterator[Parameter]:
        for name in cls.names:
            field: Any = Policy.model_fields[OPTIONS[name]]
            is_list = isinstance(field.default, tuple)
            option = Option(
                envvar=field.json_schema_extra.get("variable"),
                metavar=field.title or None,
                help=field.description,
                callback=_unsplit if field.title == "KEY=VALUE" else None,
            )
            # A flag or a choice keeps its type. The rest is text, which Policy reads.
            type_: Any = list[str] | None if is_list else str | None if field.title else field.annotation
            default = None if is_list else field.default
            yield Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[type_, option])


class WatchPolicyOptions(PolicyOptions):
    """The options that decide which kinds are watched."""

    names = ("argocd", "manager_namespaces")


def _unsplit(invocation: Context, option: CallbackParam, texts: list[str] | None) -> list[str] | None:
    """Typer splits the variable of a repeatable option at spaces, which JSON and an annotation's value may hold."""
    source = invocation.get_parameter_source(option.name or "")
    whole = option.resolve_envvar_value(invocation)
    return [whole] if whole and source and source.name == "ENVIRONMENT" else texts
