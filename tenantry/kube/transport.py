"""HTTP to one API server under one identity. It knows nothing of what is sent, and judges no answer."""

import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any

import aiohttp
from kubernetes.aio.client.rest import RESTClientObject
from yarl import URL

from tenantry.errors import TenantryError, one_line
from tenantry.kube import credentials
from tenantry.settings import ClusterSettings, redacted

_CREDENTIALS_SECONDS = 60


class Transport:
    def __init__(self, configuration: Any, settings: ClusterSettings) -> None:
        self.settings = settings
        """Pinned to this cluster, for another process to connect with."""
        self.server = redacted(configuration.host)
        try:
            self._host = str(URL(configuration.host)).rstrip("/")
        except ValueError as error:
            raise TenantryError(f"the kubeconfig's server, {self.server}, is not a URL") from error
        self._token: str | None = configuration.api_key.get("BearerToken")
        self._token_read_at = time.monotonic()
        self._proxy, self._server_name = configuration.proxy, configuration.tls_server_name
        try:
            self._tls = RESTClientObject(configuration).ssl_context
        except OSError as error:
            raise TenantryError(f"cannot use the kubeconfig's certificates: {one_line(error)}") from error
        # Each watch holds a connection, and a full pool would block all other calls.
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, ssl=self._tls))

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: ClusterSettings) -> AsyncIterator["Transport"]:
        transport = cls(*await credentials.load(settings))
        try:
            yield transport
        finally:
            await transport._session.close()

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        """`target` is an encoded path and query. Raises aiohttp's errors; the caller releases the response."""
        if time.monotonic() - self._token_read_at > _CREDENTIALS_SECONDS:
            await self._read_credentials()
        response = await self._session.request(
            method,
            URL(self._host + target, encoded=True),
            headers={**headers, "Authorization": self._token.strip()} if self._token else headers,
            data=body,
            timeout=timeout,
            proxy=self._proxy,
            server_hostname=self._server_name,
            allow_redirects=False,
        )
        if response.status == 401:
            self._token_read_at -= _CREDENTIALS_SECONDS + 1
        return response

    async def _read_credentials(self) -> None:
        self._token_read_at = time.monotonic()
        # A file caught half written leaves the old credentials in use; if they are spent, the 401 says so.
        with contextlib.suppress(TenantryError, OSError):
            configuration, _ = await credentials.load(self.settings)
            self._token = configuration.api_key.get("BearerToken") or self._token
            if configuration.cert_file:
                self._tls.load_cert_chain(configuration.cert_file, configuration.key_file)
