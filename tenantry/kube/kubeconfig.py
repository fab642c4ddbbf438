"""Chooses a cluster and a user from kubeconfig files, by the rules of kubectl.

The official merger cannot serve. It lets the last file's context win, fails on an empty file or one in UTF-16, and
quotes the line of a syntax error, which may hold a token.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tenantry.kube.kubeconfig_format import Cluster, Context, File, Model, User, load_yaml, parse
from tenantry.kube.official import in_cluster_server
from tenantry.model.errors import TenantryError
from tenantry.model.names import quoted
from tenantry.process.settings import SERVICE_ACCOUNT, ClusterSettings

_MAX_BYTES = 2**24
_SECTIONS = ("cluster", "user", "context")
_ADVICE = "name one with --kubeconfig or KUBECONFIG, or start a local cluster with `tenantry sandbox`"


class KubeconfigError(TenantryError):
    """The kubeconfig or the context cannot be used."""


class NoKubeconfig(KubeconfigError):
    """No option asked for a cluster, and the environment offers none."""


@dataclass(frozen=True)
class Target:
    """The chosen cluster and user."""

    cluster: Cluster
    user: User
    context: str | None = None
    """None for the credentials of the Pod that this runs in."""
    files: tuple[Path, ...] = ()

    @property
    def source(self) -> str:
        if self.context is None:
            return "the in-cluster credentials"
        return f"the context {quoted(self.context)} of {_name(self.files)}"


def _named(settings: ClusterSettings) -> str:
    return settings.kubeconfig or os.environ.get("KUBECONFIG") or ""


def files_of(settings: ClusterSettings) -> tuple[Path, ...]:
    """The files of --kubeconfig, else those of KUBECONFIG, else ~/.kube/config."""
    named = _named(settings)
    is_one_file = bool(settings.kubeconfig) and os.path.exists(named)  # noqa: PTH110 (Path.exists can raise)
    names = [named] if is_one_file else (named or "~/.kube/config").split(os.pathsep)
    return tuple(dict.fromkeys(Path(os.path.expanduser(name)).absolute() for name in names if name))  # noqa: PTH111


def choose(settings: ClusterSettings) -> Target:
    """Reads the files, and picks the context. Raises KubeconfigError."""
    named, files = _named(settings), files_of(settings)
    merged = _Merged(files)
    if context := settings.context or merged.current_context:
        return merged.target(context)
    # kubectl also turns to the Pod's cluster if the files that were named are missing. A typo must not move us there.
    if not named and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_cluster()
    if merged.entries["context"]:
        raise KubeconfigError(f"{_name(files)} has no current-context: give --context; {merged.offer('context')}")
    problem = "is empty, or is not a kubeconfig" if merged.found else "does not exist"
    raise (KubeconfigError if settings.kubeconfig else NoKubeconfig)(f"{_name(files)} {problem}: {_ADVICE}")


def read_again(target: Target) -> Target:
    """The same context as it is now: `kubectl config use-context` does not move a running process."""
    # A pipe, as in `--kubeconfig <(...)`, can be read only once.
    if target.context is None or any(path.is_fifo() for path in target.files):
        return target
    return _Merged(target.files).target(target.context)


def _name(files: tuple[Path, ...]) -> str:
    return f"the kubeconfig {os.pathsep.join(map(str, files))}"


def _in_cluster() -> Target:
    token, authority = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "ca.crt"
    try:
        cluster = {"server": in_cluster_server(token, authority), "certificate-authority": authority.name}
    except ValueError as error:
        raise KubeconfigError(f"cannot use the in-cluster credentials in {error}") from None
    return Target(parse(Cluster, cluster, SERVICE_ACCOUNT), parse(User, {"tokenFile": token.name}, SERVICE_ACCOUNT))


class _Merged:
    """The first file to set current-context or to define a name wins. Entries are taken whole, never field by field."""

    def __init__(self, files: tuple[Path, ...]) -> None:
        self._files = files
        self.found = False
        self.current_context = ""
        self.entries: dict[str, dict[str, tuple[Path, Any]]] = {section: {} for section in _SECTIONS}
        for path in files:
            if (file := _read(path)) is not None:
                self._add(path, file)

    def _add(self, path: Path, file: File) -> None:
        self.found = True
        self.current_context = self.current_context or file.current_context
        for section, entries in zip(_SECTIONS, (file.clusters, file.users, file.contexts), strict=True):
            names: set[str] = set()
            for entry in entries:
                if entry.name in names:
                    raise KubeconfigError(f"the kubeconfig {path} defines the {section} {quoted(entry.name)} twice")
                names.add(entry.name)
                self.entries[section].setdefault(entry.name, (path, getattr(entry, section)))

    def target(self, name: str) -> Target:
        if not self.found:
            raise KubeconfigError(f"{_name(self._files)} does not exist, so there is no context {quoted(name)}")
        context = self._entry("context", name, Context)
        user = self._entry("user", context.user, User) if context.user else User()
        return Target(self._entry("cluster", context.cluster, Cluster), user, name, self._files)

    def offer(self, section: str) -> str:
        names = sorted(self.entries[section])
        return f"it has {', '.join(map(quoted, names[:10])) or 'none'}" + (" and more" if names[10:] else "")

    def _entry(self, section: str, name: str, model: type[Model]) -> Model:
        if name not in self.entries[section]:
            raise KubeconfigError(f"{_name(self._files)} has no {section} {quoted(name)}: {self.offer(section)}")
        path, fields = self.entries[section][name]
        try:
            return parse(model, fields, path.parent)
        except ValueError as error:
            raise KubeconfigError(f"cannot use the {section} {quoted(name)} of {_name((path,))}: {error}") from None


def _read(path: Path) -> File | None:
    """None if there is no such file."""
    try:
        return parse(File, load_yaml(read_bytes(path)) or {}, path.parent)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise KubeconfigError(f"cannot read the kubeconfig {path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        mark = error.problem_mark if isinstance(error, yaml.MarkedYAMLError) else None
        where = f" at line {mark.line + 1}" if mark else ""
        raise KubeconfigError(f"the kubeconfig {path} is not YAML{where}") from None
    except ValueError as error:
        raise KubeconfigError(f"{path} is not a kubeconfig: {error}") from None


def read_bytes(path: Path) -> bytes:
    """A kubeconfig, or a file that one names. Raises OSError."""
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise OSError(0, f"it is larger than {_MAX_BYTES >> 20} MiB")
    return data
