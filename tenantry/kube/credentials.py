"""Turns the chosen cluster and user into a route and headers, and keeps them up to date.

The official loaders read a kubeconfig once, and drop its impersonation in silence, so they would act with more rights
than the file gives.
"""

import base64
import contextlib
import json
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from yarl import URL

from tenantry.kube import kubeconfig
from tenantry.kube.http_proxy import is_loopback, proxy_for
from tenantry.kube.kubeconfig import KubeconfigError, Target
from tenantry.kube.kubeconfig_format import AuthProvider, Cluster, User
from tenantry.kube.login_plugin import LoginPlugin
from tenantry.kube.official import Route, authorization
from tenantry.process.settings import ClusterSettings, redacted

Header = tuple[str, str]


@dataclass(frozen=True, repr=False)
class Credentials:
    """The headers and TLS settings that authenticate a request and its server."""

    headers: tuple[Header, ...]
    route: Route
    expires: float = math.inf
    plugin_run: int | None = None


class Login:
    """One server and one context, for the life of a command. Threads and forked processes may share it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        try:
            self._url = _url_of(target.cluster)
            self.server = str(self._url.with_user(None).with_query(None).with_fragment(None)).rstrip("/")
            self._proxy = proxy_for(self._url, target.cluster.proxy_url)
            self._current = self._read(target, None)
        except ValueError as error:
            raise KubeconfigError(f"cannot use {target.source}: {error}") from None

    def read_again(self) -> None:
        """Takes up rotated tokens and certificates, unless the context has come to name another server."""
        # A file that is caught half written leaves the old credentials in use. If those have expired, a 401 follows.
        with contextlib.suppress(KubeconfigError, ValueError, OSError):
            target = kubeconfig.read_again(self.target)
            if target.cluster.server == self.target.cluster.server:
                self._current = self._read(target, self._current[1])

    async def credentials(self, rejected: Credentials | None = None) -> Credentials:
        """The credentials to send. Pass as `rejected` those that have just got a 401. Raises LoginFailed."""
        fixed, plugin = self._current
        if plugin is None:
            return fixed
        result = await plugin.result(rejected.plugin_run if rejected else None)
        route = replace(fixed.route, certificate=result.certificate.encode(), key=result.key.encode())
        try:
            bearer = [("Authorization", authorization("its token", token=result.token))] if result.token else []
            route.api_client()
        except ValueError as error:
            raise plugin.failed(f"gave unusable credentials: {error}") from None
        return Credentials((*fixed.headers, *bearer), route, result.expires, result.run)

    def _read(self, target: Target, plugin: LoginPlugin | None) -> tuple[Credentials, LoginPlugin | None]:
        cluster, user, url = target.cluster, target.user, self._url
        headers = list(_impersonation(user))
        # kubectl sends no credentials over plain HTTP. We do to this machine itself, where nobody can listen in.
        if url.scheme == "http" and not is_loopback(url):
            user = User()
        authority = _content("certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data)
        certificate = _content("client-certificate", user.client_certificate, user.client_certificate_data)
        key = certificate and _content("client-key", user.client_key, user.client_key_data)
        if header := _authorization(user, url):
            headers.append(("Authorization", header))
        if header or certificate or not user.exec:
            plugin = None  # As in kubectl, any other credential wins over the plugin.
        elif plugin is None or plugin.config != user.exec:
            plugin = LoginPlugin(user.exec, cluster, authority)
        if url.scheme == "https" and not (header or certificate or plugin):
            raise ValueError("its user has no token, client certificate, username or exec, and would be anonymous")
        insecure = cluster.insecure_skip_tls_verify
        route = Route(self.server, cluster.tls_server_name, self._proxy, insecure, authority, certificate, key)
        route.api_client()  # A bad certificate is refused now, and not at the first call.
        return Credentials(tuple(headers), route), plugin


@dataclass(frozen=True)
class PinnedCluster(ClusterSettings):
    """Settings that lead to the same server, as the same context, whatever happens to the kubeconfig."""

    login: Login = field(kw_only=True, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.server} ({f'context {self.context}' if self.context else 'in-cluster credentials'})"


def pin(settings: ClusterSettings) -> PinnedCluster:
    """Reads the kubeconfig, but runs no plugin and contacts no server. Raises KubeconfigError."""
    if isinstance(settings, PinnedCluster):
        return settings
    login = Login(target := kubeconfig.choose(settings))
    return PinnedCluster(os.pathsep.join(map(str, target.files)) or None, target.context, login.server, login=login)


def _url_of(cluster: Cluster) -> URL:
    has_scheme = "://" in cluster.server
    try:
        url = URL(cluster.server if has_scheme else f"http://{cluster.server}")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or not cluster.server.isprintable():
        raise ValueError(f"its server, {redacted(cluster.server)!r}, is not a URL")
    if not has_scheme and (
        cluster.certificate_authority or cluster.certificate_authority_data or cluster.insecure_skip_tls_verify
    ):
        raise ValueError("its server has no scheme, which to kubectl means plain HTTP: put https:// before it")
    return url


def _content(name: str, path: str, data: bytes) -> bytes:
    """Files are read here, and not by the loader, so that a rotated certificate shows as a new route."""
    try:
        if path and not (data := kubeconfig.read_bytes(Path(path))):
            raise ValueError(f"{name} {path} is empty")
    except OSError as error:
        raise ValueError(f"cannot read {name} {path}: {error.strerror}") from error
    return data


def _authorization(user: User, url: URL) -> str | None:
    """Chooses as kubectl does. The loader would prefer `token` to `tokenFile`, and so miss its rotation."""
    if url.user:
        return _basic(url.user, url.password or "")
    if user.token_file:
        with contextlib.suppress(*([ValueError] if user.token else [])):
            return authorization(f"tokenFile {user.token_file}", tokenFile=user.token_file)
    if user.token:
        return authorization("token", token=user.token)
    if user.username:
        return _basic(user.username, user.password)
    return authorization("id-token", token=_id_token(user.auth_provider)) if user.auth_provider else None


def _basic(username: str, password: str) -> str:
    # The loader would encode these as Latin-1, where kubectl sends UTF-8.
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def _id_token(provider: AuthProvider) -> str:
    """The loader would renew it, with no check of the issuer's certificate, and spend kubectl's refresh token."""
    token = provider.config.get("id-token", "")
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"] > time.time():
            return token
    raise ValueError(
        "the id-token of its auth-provider is missing or has expired: "
        "run any kubectl command to renew it, or use a login plugin under exec"
    )


def _impersonation(user: User) -> Iterator[Header]:
    given = [
        ("as", "User", [user.as_user] if user.as_user else []),
        ("as-uid", "Uid", [user.as_uid] if user.as_uid else []),
        ("as-groups", "Group", user.as_groups),
        *(("as-user-extra", f"Extra-{quote(key, safe='')}", values) for key, values in user.as_user_extra.items()),
    ]
    for name, header, values in given:
        for value in values:
            # The server trims a header, and takes a blank Impersonate-User for none: we would keep all our rights.
            if not value.isprintable() or (name == "as" and not value.strip()):
                raise ValueError(f"the field `{name}` must be one line of text")
            yield f"Impersonate-{header}", value
