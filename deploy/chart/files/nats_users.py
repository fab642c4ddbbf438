"""Gives each NATS user of the chart a password, and keeps the server's list of users current.

A render must be repeatable, so it cannot hold a random password, and a password worked out from
names could be guessed. The chart therefore renders empty Secrets, and this fills them from inside
the NATS pod: once before the server starts, then beside it, so that a new watcher needs no restart.
"""

import argparse
import base64
import json
import logging
import os
import secrets
import signal
import time
from pathlib import Path
from typing import Any, NoReturn

import urllib3
from kubernetes import client, config

RETRY_SECONDS = 2
# A password that somebody changed in its Secret is noticed within this time.
RESYNC_SECONDS = 60

log = logging.getLogger("nats_users")


class Unreachable(Exception):
    """The API server did not answer. The text says what to check."""


class Passwords:
    """The passwords in the release's Secrets. They outlive this pod and its volume."""

    def __init__(self, namespace: str) -> None:
        if "KUBECONFIG" in os.environ:
            config.load_kube_config()
        else:
            config.load_incluster_config()
        # Raw JSON, because loading the client's typed models takes a second at each start.
        self._api = client.ApiClient()
        self._namespace = namespace

    def ensure(self, name: str, known: str | None) -> str:
        """Return the Secret's password. One that was emptied gets back what running pods still hold."""
        secret = self._request("GET", name)
        if stored := secret.get("data", {}).get("password"):
            return base64.b64decode(stored).decode()
        password = known or secrets.token_urlsafe(32)
        version = {"resourceVersion": secret["metadata"]["resourceVersion"]}
        self._request("PATCH", name, {"metadata": version, "stringData": {"password": password}})
        log.info("stored a password: secret=%s", name)
        return password

    def _request(self, method: str, name: str, body: dict[str, Any] | None = None) -> Any:
        request = self._api.param_serialize(
            method,
            f"/api/v1/namespaces/{self._namespace}/secrets/{name}",
            header_params={"Content-Type": "application/merge-patch+json"},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = self._api.call_api(*request, _request_timeout=10)
            content = response.read()
        except urllib3.exceptions.HTTPError as error:
            cause = type(getattr(error, "reason", error)).__name__
            raise Unreachable(
                f"cannot reach the API server at {self._api.configuration.host} ({cause}). If it is up, the "
                "NetworkPolicy may block it: set the chart's networkPolicy.apiServer.ports and .cidrs to what "
                "`kubectl -n default get endpointslice kubernetes` shows"
            ) from None
        if response.status != 200:
            raise client.ApiException(response.status)
        return json.loads(content)


class UserList:
    """The file of users that nats.conf includes."""

    def __init__(self, path: Path, passwords: Passwords, heartbeat: Path | None) -> None:
        self._path = path
        self._passwords = passwords
        self._heartbeat = heartbeat
        # A file, so that a reload is still owed after this container restarts.
        self.reload_owed = path.with_suffix(".changed")

    def sync(self, wanted: list[dict[str, Any]]) -> bool:
        """Write the wanted users, and say whether every Secret could be used. One that fails holds up no other."""
        known = {user["user"]: user["password"] for user in self.read()}
        users, complete, unreachable = [], True, None
        for user in wanted:
            self.beat()
            password = known.get(user["user"])
            try:
                if not unreachable:
                    password = self._passwords.ensure(user["secret"], password)
            except Unreachable as error:
                # Each further request would wait as long. Users are still dropped, and permissions changed.
                unreachable = error
            except (client.ApiException, UnicodeDecodeError) as error:
                # Only the status or the type: the text of an error may quote the Secret.
                cause = getattr(error, "status", type(error).__name__)
                log.warning("cannot use a Secret: secret=%s cause=%s", user["secret"], cause)
                complete = False
            if password:
                users.append({"user": user["user"], "password": password, "permissions": user["permissions"]})
        # NATS with no users lets everyone in, so an empty list is never written.
        if users and users != self.read():
            draft = self._path.with_suffix(".new")
            draft.touch(mode=0o600)
            draft.write_text(json.dumps({"authorization": {"users": users}}, indent=2, ensure_ascii=False))
            if self._path.exists():
                self.reload_owed.touch()
            draft.replace(self._path)
        if unreachable:
            raise unreachable
        return complete

    def read(self) -> list[dict[str, Any]]:
        return json.loads(self._path.read_text())["authorization"]["users"] if self._path.exists() else []

    def beat(self) -> None:
        if self._heartbeat:
            self._heartbeat.touch()


def reload_server(pid_file: Path, monitor_port: int) -> bool:
    """Signal the server if it is up, and say whether it was. A reload during its start can kill it."""
    try:
        # Read first: if the server restarts after the check, the signal then misses the new one.
        pid = int(pid_file.read_text())
        if urllib3.request("GET", f"http://127.0.0.1:{monitor_port}/healthz", retries=False, timeout=5).status != 200:
            return False
        os.kill(pid, signal.SIGHUP)
    except (FileNotFoundError, ProcessLookupError, ValueError, urllib3.exceptions.HTTPError):
        return False
    log.info("told NATS to reload its users")
    return True


def follow(source: Path, users: UserList, pid_file: Path, monitor_port: int) -> NoReturn:
    synced, due = None, 0.0
    while True:
        users.beat()
        wanted = json.loads(source.read_text())
        if wanted != synced or time.monotonic() >= due:
            try:
                complete = users.sync(wanted)
            except Unreachable as error:
                log.warning("%s", error)
                complete = False
            synced, due = wanted, time.monotonic() + (RESYNC_SECONDS if complete else RETRY_SECONDS)
        if users.reload_owed.exists() and reload_server(pid_file, monitor_port):
            users.reload_owed.unlink()
        time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--namespace", required=True, help="where the Secrets are")
    parser.add_argument("--users", type=Path, required=True, help="JSON: user, secret and permissions")
    parser.add_argument("--output", type=Path, required=True, help="the file that nats.conf includes")
    parser.add_argument("--reload", type=Path, help="keep running, and signal the server of this pid file")
    parser.add_argument("--monitor-port", type=int, default=8222, help="where that server answers /healthz")
    parser.add_argument("--heartbeat", type=Path, help="a file to touch regularly, for the liveness probe")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")

    users = UserList(options.output, Passwords(options.namespace), options.heartbeat)
    if options.reload:
        follow(options.users, users, options.reload, options.monitor_port)
    try:
        while not (users.sync(json.loads(options.users.read_text())) or users.read()):
            time.sleep(RETRY_SECONDS)
    except Unreachable as error:
        # The kubelet tries again, and meanwhile shows this text in the pod's status.
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
