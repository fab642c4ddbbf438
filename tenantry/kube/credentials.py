"""Finds the cluster and the credentials for it."""

import os
import urllib.request
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from kubernetes.aio.client import Configuration
from kubernetes.aio.config import kube_config, load_incluster_config, load_kube_config

from tenantry.errors import TenantryError, one_line
from tenantry.settings import ClusterSettings, redacted


async def load(settings: ClusterSettings) -> tuple[Any, ClusterSettings]:
    """The client's configuration, and settings that pin this cluster.

    Credentials are read again while running, and `kubectl config use-context` must not move us then.
    """
    configuration = Configuration()
    source = "the in-cluster credentials"
    try:
        if not settings.kubeconfig and not settings.context and os.environ.get("KUBERNETES_SERVICE_HOST"):
            load_incluster_config(configuration, try_refresh_token=False)
        else:
            paths = settings.kubeconfig or str(Path("~/.kube/config").expanduser())
            source = f"the kubeconfig {paths}"
            if not any(Path(path).expanduser().exists() for path in paths.split(os.pathsep) if path):
                raise TenantryError(
                    f"{source} does not exist: name one with --kubeconfig or KUBECONFIG, "
                    "or start a local cluster with `tenantry sandbox`"
                )
            _forget_removed_files()
            loader = await load_kube_config(paths, settings.context, configuration, persist_config=False)
            settings = replace(settings, kubeconfig=paths, context=loader.current_context["name"])
    except TenantryError:
        raise
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise TenantryError(f"{source} is not YAML" + (f" at line {mark.line + 1}" if mark else "")) from error
    except (TypeError, AttributeError, KeyError) as error:
        raise TenantryError(f"{source} is empty, or is not a kubeconfig") from error
    except Exception as error:
        raise TenantryError(f"cannot use {source}: {one_line(error)}") from error
    if settings.server not in (None, configuration.host):
        raise TenantryError(f"{source} now names another server than {redacted(settings.server or '')}")
    _tune(configuration)
    return configuration, replace(settings, server=configuration.host)


def _forget_removed_files() -> None:
    """The library writes inline certificates to temporary files only once, and a cleaner of /tmp may remove them."""
    written: dict[str, str] = getattr(kube_config, "_temp_files", {})
    for content, path in list(written.items()):
        if not Path(path).exists():
            del written[content]


def _tune(configuration: Any) -> None:
    # Looking for a proxy at each call would double its CPU.
    address = urlsplit(configuration.host)
    loopback = address.hostname in ("localhost", "::1") or (address.hostname or "").startswith("127.")
    if not (configuration.proxy or loopback or urllib.request.proxy_bypass(address.netloc)):
        configuration.proxy = urllib.request.getproxies().get(address.scheme)
