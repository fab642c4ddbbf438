"""Certificates and NATS credentials for servers that a test sets up."""

import base64
import json
import secrets
import subprocess
import time

import nkeys


def certificate(folder, name):
    """A self-signed one for loopback, which is also its own CA. Returns its file and its key's."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-days", "2"]
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", "-x509", *options, *names, "-keyout", key, "-out", cert], check=True, capture_output=True
    )
    return cert, key


def operator_mode(file):
    """Writes a user's credentials file, and returns the configuration of a server that trusts it."""
    kinds = (nkeys.PREFIX_BYTE_OPERATOR, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_USER)
    operator, system, account, user = (nkeys.from_seed(nkeys.encode_seed(secrets.token_bytes(32), k)) for k in kinds)
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = unlimited | dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
    file.write_text(
        f"-----BEGIN NATS USER JWT-----\n{_jwt(account, user, type='user', **unlimited)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
    )
    return f"""
        operator: "{_jwt(operator, operator, type="operator")}"
        system_account: {_public(system)}
        resolver: MEMORY
        resolver_preload: {{
            {_public(system)}: "{_jwt(operator, system, type="account")}"
            {_public(account)}: "{_jwt(operator, account, type="account", limits=limits)}"
        }}
    """


def _public(pair):
    return pair.public_key.decode()


def _jwt(issuer, subject, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    body = {"iat": int(time.time()), "iss": _public(issuer), "sub": _public(subject), "nats": claims | {"version": 2}}
    signed = b".".join(encode(json.dumps(part).encode()) for part in (header, body))
    return (signed + b"." + encode(issuer.sign(signed))).decode()
