"""One installation of Tenantry, driven through its real command."""

import asyncio
import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import nats
from typer.testing import CliRunner

from tenantry.cli.main import app
from tenantry.sandbox.binaries import find
from tenantry.sandbox.stack import clean_environment
from tests.support.log import EventLog
from tests.support.process import COMMAND, PYTHON_ENVIRONMENT, Process
from tests.support.sql import Sql
from tests.support.waiting import eventually

# As `env=`, for a command that must do with the cluster alone.
ONLY_KUBECONFIG = {"TENANTRY_NATS_URL": None, "TENANTRY_DATABASE_URL": None}
# As `env=`, for tests that revoke but are not about the grace. An ending takes the same steps, four seconds sooner.
SHORT_GRACE = {"TENANTRY_UNLIST_GRACE": "1s"}
# For `Installation.hurry`. These only make a process look sooner. A test shortens a deadline only if it waits for it,
# since on a busy machine a short one may pass by itself.
SHORT_INTERVALS = {
    "RENEWAL": 0.5,
    "HEARTBEAT": 1,
    "MISSING_KIND": 3,
    "FORBIDDEN_RETRY": 3,
    "FAILING_RETRY": 1,
    "NATS_RECONNECT": 0.1,
    "NATS_PULL": 1,
}


class Installation:
    """Get one from the fixture `installation`, `installations` or `module_installations`.

    Every command gets `self.env`, and then its own `env=`; a value of None unsets a variable. Nothing is
    inherited from the caller but PATH and the like. The home and data folders are inside `self.folder`.
    """

    def __init__(
        self, name, folder, *, kubeconfig, nats_url, database_url, user=None, audit=None, env=None, forks=None
    ):
        self.name = name
        self.folder = folder
        self.kubeconfig = kubeconfig
        self.nats_url = nats_url
        self.database_url = database_url
        self.user = user
        self.processes = []
        self.command = forks.command() if forks else COMMAND
        self._forks = forks
        self.sql = Sql(self)
        self._audit = audit
        self._audit_start = audit.mark() if audit else None
        self.env = clean_environment() | {
            **PYTHON_ENVIRONMENT,
            "COLUMNS": "200",
            "HOME": folder,
            "XDG_DATA_HOME": folder / "data",
            "KUBECONFIG": kubeconfig,
            "TENANTRY_INSTALLATION": name,
            "TENANTRY_NATS_URL": nats_url,
            "TENANTRY_DATABASE_URL": database_url,
            **(env or {}),
        }

    @property
    def log(self):
        return EventLog(self.nats_url, self.name)

    def hurry(self, **seconds):
        """Shorten the unlist grace and `tenantry.process.intervals` in each later command: `hurry(LEASE=3)`."""
        self.env |= SHORT_GRACE | {"TENANTRY_TEST_INTERVALS": json.dumps(SHORT_INTERVALS | seconds)}
        return self

    def start(self, *arguments, env=None):
        """Start a command and return its `Process` at once: `start("run", "--watch-namespace", "a,b")`.

        `run` migrates its database; before `work`, call `migrate()`.
        """
        output = self.folder / f"process-{len(self.processes)}"
        process = Process(arguments, self._environment(env), output, self._forks)
        self.processes.append(process)
        return process

    def cli(self, *arguments, env=None, check=True, input="", timeout=60):
        """Run a command to its end and return the `CompletedProcess`. `check=False` allows a failure."""
        __tracebackhide__ = True
        words = [str(argument) for argument in arguments]
        done = subprocess.run(
            [*self.command, *words],
            env=self._environment(env),
            cwd=self.folder,
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if check and done.returncode:
            raise AssertionError(f"tenantry {' '.join(words)}: exit code {done.returncode}\n{done.stderr}")
        return done

    def shell(self, script, *, env=None, folder=".", input="", code=0):
        """Run a script as a user would, with tenantry, kubectl and helm on the PATH. It must exit with `code`."""
        __tracebackhide__ = True
        if not (programs := self.folder / "bin").exists():
            programs.mkdir()
            (programs / "tenantry").write_text(f'#!/bin/sh\nexec {shlex.join(self.command)} "$@"\n')
            (programs / "tenantry").chmod(0o755)
            for program in ("kubectl", "helm"):
                (programs / program).symlink_to(find(program))
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            env=self._environment(env) | {"PATH": f"{programs}{os.pathsep}{self.env['PATH']}"},
            cwd=self.folder / folder,
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == code, f"$ {script}\n{done.stdout}{done.stderr}"
        return done

    def json(self, *arguments, **options):
        """What a command prints with `-o json`."""
        __tracebackhide__ = True
        return json.loads(self.cli(*arguments, "-o", "json", **options).stdout)

    def in_process(self, *arguments, env=None):
        """Run a command inside the test, where `monkeypatch` reaches it. Returns Typer's result; errors are raised."""
        with mock.patch.dict(os.environ, self._environment(env), clear=True):
            return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    def migrate(self):
        self.cli("db", "upgrade")

    def tenant(self, namespace, **fields):
        """The namespace's row in `tenants`, or None. Choose among several with `manager=...`.

        Each call runs the command: where you can, wait on the API server or on `self.sql`, and then ask once.
        """
        wanted = {"namespace": namespace, **fields}
        rows = [row for row in self.json("tenants") if all(row[key] == wanted[key] for key in wanted)]
        assert len(rows) <= 1, f"several rows for {wanted}: {rows}"
        return rows[0] if rows else None

    def state(self, namespace, **fields):
        """`Managed`, `Pending`, `Refused`, `Failed`, or None with no row."""
        return (self.tenant(namespace, **fields) or {}).get("state")

    def wait_for(self, namespace, state="Managed", *, timeout=30, **fields):
        """Wait until the namespace's row has this state, and return the row."""
        __tracebackhide__ = True

        def row_in_state():
            row = self.tenant(namespace, **fields)
            assert row and row["state"] == state, f"{namespace} is not {state}: {row}"
            return row

        return eventually(row_in_state, timeout)

    def requests(self, since=None):
        """Its requests to the API server (`sandbox.audit.Request`), all or since `audit.mark()`."""
        assert self.user, "the audit log cannot tell whose a custom kubeconfig is: pass account= instead"
        return self._audit.requests(self._audit_start if since is None else since, self.user)

    def writes(self, since=None):
        return [request for request in self.requests(since) if request.is_write]

    def close(self):
        for process in self.processes:
            process.close()
        self.sql.close()

    def delete_streams(self, url=None):
        """Delete this installation's stream and bucket, and return their names."""
        ours = re.compile(rf"(?<![a-z0-9]){re.escape(self.name)}(?![a-z0-9])", re.IGNORECASE)

        async def delete():
            client = await nats.connect(url or self.nats_url, max_reconnect_attempts=1, reconnect_time_wait=0)
            try:
                jetstream = client.jetstream()
                names = [
                    info.config.name
                    for info in await jetstream.streams_info()
                    if ours.search(" ".join([info.config.name, *(info.config.subjects or [])]))
                ]
                for name in names:
                    await jetstream.delete_stream(name)
                return names
            finally:
                await client.close()

        # In a thread, because an async test has a loop running in this one.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, delete()).result()

    def _environment(self, extra):
        return {name: str(value) for name, value in (self.env | (extra or {})).items() if value is not None}
