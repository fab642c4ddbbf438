"""The official Kubernetes client: its loaders read the credentials, and its ApiClient carries the calls."""

import contextlib
import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import aiohttp
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.config import ConfigException
from kubernetes.config.incluster_config import InClusterConfigLoader
from kubernetes.config.kube_config import KubeConfigLoader
from yarl import URL

from tenantry.kube.tls import nameless_file


def _load(cluster: Mapping[str, object], user: Mapping[str, object]) -> Any:
    """The loader is never shown `exec` or `auth-provider`: after either fails, it would go on anonymously."""
    entries = {"cluster": cluster, "user": user, "context": {"cluster": "one", "user": "one"}}
    config = {f"{section}s": [{"name": "one", section: entry}] for section, entry in entries.items()}
    KubeConfigLoader(config, "one").load_and_set(configuration := Configuration())
    return configuration


def authorization(name: str, **user: str) -> str:
    """The header for a `token` or a `tokenFile`. A ValueError calls it `name`."""
    try:
        header = _load({}, user).api_key.get("BearerToken", "")
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}") from error
    # The loader keeps a file's byte order mark and last line break, which no header may hold.
    scheme, _, secret = header.partition(" ")
    if not (secret := secret.removeprefix("\ufeff").strip()):
        raise ValueError(f"{name} is empty")
    if not (secret.isascii() and secret.isprintable()):
        raise ValueError(f"{name} must be one line of ASCII")
    return f"{scheme} {secret}"


def in_cluster_server(token: Path, authority: Path) -> str:
    """The API server of the Pod that this runs in. Raises ValueError if its ServiceAccount is not mounted."""
    environ = {**os.environ, "KUBERNETES_SERVICE_PORT": os.environ.get("KUBERNETES_SERVICE_PORT") or "443"}
    try:
        InClusterConfigLoader(token, authority, environ=environ).load_and_set(configuration := Configuration())
    except (ConfigException, OSError) as error:
        raise ValueError(f"{token.parent}: {error}") from None
    return str(configuration.host)


@dataclass(frozen=True, repr=False)
class Route:
    """The address, proxy and TLS settings of a connection. While they stay the same, open connections can be kept."""

    server: str
    server_name: str = ""
    proxy: URL | None = None
    insecure: bool = False
    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = b""

    def api_client(self) -> Any:
        """Raises a ValueError that names the kubeconfig's field."""
        with contextlib.ExitStack() as files:

            def paths(given: dict[str, bytes]) -> dict[str, str]:
                # Given data, the loader would write temporary files, which a killed process leaves behind.
                opened = {name: files.enter_context(nameless_file(data)) for name, data in given.items() if data}
                return {name: f"/dev/fd/{file.fileno()}" for name, file in opened.items()}

            cluster = {"server": self.server, "insecure-skip-tls-verify": self.insecure}
            user = paths({"client-certificate": self.certificate, "client-key": self.key})
            configuration = _load(cluster | paths({"certificate-authority": self.authority}), user)
            configuration.proxy, configuration.tls_server_name = self.proxy, self.server_name
            configuration.disable_strict_ssl_verification = True
            # OpenSSL would ask the terminal for the password of an encrypted key.
            if b"ENCRYPTED" not in self.key:
                with contextlib.suppress(ssl.SSLError):
                    client = ApiClient(configuration)
                    # As in Go, any certificate that is listed is trusted, also one that is not a root.
                    client.rest_client.ssl_context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
                    return client
        if not self.key:
            raise ValueError("certificate-authority holds no certificate in PEM form")
        Route(self.server, authority=self.authority).api_client()  # This raises if the authority is at fault.
        raise ValueError(
            "client-certificate and client-key must be a certificate and its own unencrypted key, in PEM form"
        )


class _Options(TypedDict):
    proxy: URL | None
    server_hostname: str | None


class Connections:
    """An ApiClient for one route, in one event loop. Its generated models are not used: they take seconds to import."""

    def __init__(self, route: Route) -> None:
        self.client, self._route = route.api_client(), route
        self.options = _Options(proxy=route.proxy, server_hostname=route.server_name or None)
        """For a request on `session` that does not go through the client."""
        # The client's own session blocks all calls once 100 watches are open, keeps cookies, and looks for a proxy
        # on each call, which doubles its cost.
        self.session = self.client.rest_client.pool_manager = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self.client.rest_client.ssl_context),
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[_refuse_redirect],
        )

    @cached_property
    def http2_context(self) -> ssl.SSLContext:
        """A second TLS context, since aiohttp must never be offered HTTP/2."""
        context: ssl.SSLContext = self._route.api_client().rest_client.ssl_context
        context.set_alpn_protocols(["h2", "http/1.1"])
        return context


async def _refuse_redirect(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """ApiClient follows redirects. That would turn a write into a read, or take our identity to another server."""
    response = await send(request)
    if 300 <= response.status < 400:
        response.release()
        raise aiohttp.ClientConnectionError(f"it answered with a redirect ({response.status})")
    return response
