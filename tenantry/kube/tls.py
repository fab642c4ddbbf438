"""TLS contexts from certificates that are held in memory. No key is left on a disk."""

import os
import re
import ssl
import sys
import tempfile
from functools import cached_property, lru_cache
from typing import IO

_PEM = re.compile(rb"-----BEGIN [A-Z0-9 ]+-----[^-]+-----END [A-Z0-9 ]+-----")


def nameless_file(data: bytes = b"") -> IO[bytes]:
    """A file that ends with its last descriptor. On Linux it is in memory, so a Pod needs no writable folder."""
    if sys.platform == "linux":
        file: IO[bytes] = os.fdopen(os.memfd_create("tenantry"), "r+b", buffering=0)
    else:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    os.pwrite(file.fileno(), data, 0)
    return file


class Context(ssl.SSLContext):
    made_of: tuple[bytes | None, bool, tuple[bytes, bytes] | None]

    @cached_property
    def for_http2(self) -> ssl.SSLContext:
        """A second one, since aiohttp must never be offered HTTP/2."""
        context = context_for.__wrapped__(*self.made_of)
        context.set_alpn_protocols(["h2", "http/1.1"])
        return context


@lru_cache(maxsize=8)
def context_for(authority: bytes | None, insecure: bool, pair: tuple[bytes, bytes] | None) -> Context:
    """`pair` is a client certificate and its key. Raises a ValueError that names the kubeconfig's field.

    aiohttp pools connections by context. So equal certificates keep their connections, and new ones get new ones.
    """
    context = Context(ssl.PROTOCOL_TLS_CLIENT)
    context.made_of = authority, insecure, pair
    # As in Go, any certificate that is listed is trusted, also one that is not a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority is None:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=_blocks(authority).decode())
        except (ssl.SSLError, ValueError):
            raise ValueError("certificate-authority holds no certificate in PEM form") from None
    if pair:
        # The ssl module takes a client certificate only by path.
        with nameless_file(_blocks(pair[0])) as certificate, nameless_file(_blocks(pair[1])) as key:
            try:
                context.load_cert_chain(f"/dev/fd/{certificate.fileno()}", f"/dev/fd/{key.fileno()}", password="")
            except ssl.SSLError:
                raise ValueError(
                    "client-certificate and client-key must be a certificate and its own unencrypted key, in PEM form"
                ) from None
    return context


def _blocks(data: bytes) -> bytes:
    """Without the text around them, such as a byte order mark or the comments in a bundle."""
    return b"".join(block + b"\n" for block in _PEM.findall(data))
