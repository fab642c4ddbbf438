"""What all commands have in common. None of this needs a server."""

import os
import shlex
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from tenantry.cli.main import app, main
from tenantry.sandbox.stack import clean_environment
from tenantry.store import projection, schema
from tenantry.store.database import Database
from tenantry.store.membership import Cursor
from tests.support.process import COMMAND, ROOT
from tests.support.samples import outcome


def leaves(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaves(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


GROUP = typer.main.get_command(app)
COMMANDS = dict(leaves(GROUP))
every_command = pytest.mark.parametrize("name", COMMANDS)


@pytest.fixture
def tenantry(monkeypatch, capsys, tmp_path):
    """The entry point, in this process: its exit code, standard output and standard error."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def run(line, **env):
        monkeypatch.setattr(sys, "argv", ["tenantry", *shlex.split(line)])
        for variable, value in env.items():
            monkeypatch.setenv(variable, value)
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def environment(folder, **more):
    return clean_environment() | {"PYTHONPATH": str(ROOT), "HOME": str(folder), "KUBECONFIG": os.devnull, **more}


def options_of(command):
    return [found for found in command.params if found.param_type_name == "option" and found.name != "version"]


def test_the_interface_has_these_commands():
    assert set(COMMANDS) == {
        *("run", "watch", "work", "tenants", "objects", "watchers", "explain", "history", "events", "plan", "doctor"),
        *("adopt", "release", "replay", "compact", "db upgrade", "crds", "demo", "sandbox", "proxy"),
        *("access", "confine", "onboard", "review", "verify", "ui", "managers", "db backup", "db restore"),
    }


@every_command
def test_help_ends_in_examples_that_parse(name, tenantry):
    code, printed, _ = tenantry(f"{name} --help")
    examples = printed.partition("Example:\n")[2].splitlines()
    assert code == 0
    assert examples
    for example in examples:
        words = example.partition(f"tenantry {name}")[2].split(" | ")[0].split(" > ")[0]
        assert f"tenantry {name}" in example
        COMMANDS[name].make_context(name, shlex.split(words))


@pytest.mark.parametrize("name", ["", "db", *COMMANDS])
def test_each_tells_its_version(name, tenantry):
    code, printed, _ = tenantry(f"{name} --version")
    assert (code, printed.split()[0], printed.count("\n")) == (0, "tenantry", 1)


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_fits_a_narrow_terminal_and_cuts_nothing_off(name, tenantry):
    text = tenantry(f"{name} --help", COLUMNS="60")[1].partition("Example:")[0]
    assert [line for line in text.splitlines() if len(line) > 60 and " " in line.strip()] == []
    assert [line for line in text.splitlines()[1:] if line.endswith("...")] == []


@every_command
def test_each_option_has_a_text_and_a_variable_named_after_it(name, tenantry):
    printed = tenantry(f"{name} --help", COLUMNS="60")[1]
    for option in options_of(COMMANDS[name]):
        flag = next(flag for flag in option.opts if flag.startswith("--"))
        assert option.help, flag
        assert "[env var: ]" not in " ".join(printed.split())
        assert "TENANTRY_" + flag[2:].upper().replace("-", "_") in printed


@every_command
def test_a_variable_sets_its_option_and_the_flag_wins(name, monkeypatch):
    command = COMMANDS[name]
    texts = [one for one in options_of(command) if one.envvar and one.metavar and one.metavar != "N"]
    for option in texts:
        monkeypatch.setenv(option.envvar[0], "from-variable")
    arguments = ["shop" for one in command.params if one.param_type_name == "argument"]
    flags = [f"{option.opts[0]}=from-flag" for option in texts]
    for words, wanted in ((arguments, "from-variable"), (arguments + flags, "from-flag")):
        parsed = command.make_context(name, list(words)).params
        assert [option.name for option in texts if wanted not in str(parsed[option.name])] == []


@pytest.mark.parametrize(
    ("line", "env", "named"),
    [
        ("explian shop", {}, "explain"),
        ("explain", {}, "NS"),
        ("explain Shop_1", {}, '"Shop_1" is not the name of a namespace'),
        ("explain '\x1b[2J\nx'", {}, r"\u001b[2J\nx"),
        ("explain shop -o xml", {}, "--output"),
        ("explain shop", {"TENANTRY_OUTPUT": "xml"}, "TENANTRY_OUTPUT"),
        ("explain shop --database-url mysql://x", {}, "--database-url must be"),
        ("access ''", {}, "not the name of a namespace"),
        ("access shop --can secrets", {}, "is not VERB RESOURCE [NAME]"),
        ("confine", {}, "give --allow"),
        ("confine --allow Team", {}, "is not a namespace name or glob"),
        ("confine --allow a --cluster-kinds issuers", {}, "is not PLURAL.GROUP"),
        ("confine --allow a -f absent.yaml", {}, "cannot read absent.yaml"),
        ("onboard operator --out here", {}, '"operator" is not a ServiceAccount'),
        ("onboard '' --out here", {}, "is not a ServiceAccount"),
        ("onboard ops/operator", {}, "give --out DIR"),
        ("onboard ops/operator --out /dev/null", {}, "is not a folder"),
        ("history ../shop", {}, "not the name of a namespace"),
        ("doctor --worker-service-account worker", {}, "--worker-service-account"),
        ("doctor -n 'team-*'", {}, "not the name of a namespace"),
        ("doctor --installation A_B", {}, "--installation"),
        ("tenants --at yesterday", {}, "--at"),
        ("tenants --expiring soon", {}, '--expiring "soon" is not a duration'),
        ("tenants --expiring 7d --at 1h", {}, "leave out --at"),
        ("tenants --manager search/", {}, "namespace/name"),
        ("tenants --manager ''", {}, "namespace/name"),
        ("tenants --state Managed,Revoked", {}, '"Revoked" is not a state'),
        ("tenants --state ''", {}, "is not a state"),
        ("tenants --server 127.0.0.1:8088", {}, "is not a URL"),
        ("access --at 1h", {}, "for one namespace"),
        ("work --record-annotations kubectl.kubernetes.io/last-applied-configuration", {}, "may hold secrets"),
        ("tenants -n ''", {}, "not the name of a namespace"),
        ("tenants --at 2999-01-01", {}, "2999-01-01T00:00:00Z is in the future"),
        ("tenants --at ''", {}, "is not a time"),
        ("history --all --until 2999-01-01", {}, "is in the future"),
        ("history --all --since 1h --until 2h", {}, "is after --until"),
        ("review --since 1h --until 2h", {}, "is after --until"),
        ("review --context a --context b --server http://127.0.0.1:1", {}, "several"),
        ("history", {}, "a namespace or --all"),
        ("history shop --all", {}, "a namespace or --all"),
        ("explain shop -o csv", {}, "has no CSV"),
        ("tenants", {"TENANTRY_DRY_RUN": "maybe"}, "TENANTRY_DRY_RUN"),
        ("--installation prod tenants", {}, "options follow the command"),
        ("tenants --no-such-option", {}, "--no-such-option"),
        ("compact", {}, "'--older-than' (or TENANTRY_OLDER_THAN)"),
        ("compact --older-than 90", {}, "--older-than"),
        ("work --concurrency 0", {}, "--concurrency"),
        ("work --partitions 9-16", {}, "--partitions"),
        ("db", {}, "command"),
    ],
)
def test_bad_usage_is_one_line_that_names_the_cause(line, env, named, tenantry):
    code, printed, error = tenantry(line, **env)
    assert (code, printed, error.count("\n")) == (2, "", 1)
    assert named in error
    assert error.rstrip("\n").isprintable()


@pytest.mark.parametrize("is_dry", [False, True], ids=["real", "dry"])
def test_a_dry_run_of_a_restore_writes_nothing_and_fails_as_the_restore_would(is_dry, tenantry, tmp_path):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    with Database(f"sqlite:///{tmp_path}/copy.db", "default", dry_run=is_dry) as backup:
        schema.upgrade(backup)
        with backup.transaction() as sql:
            projection.record_outcomes(sql, [(outcome("shop", granted=True), Cursor("", 1))])
    before, (code, printed, _) = files(), tenantry("db restore copy.db --dry-run")
    assert (code, printed[:13], files()) == (0, "Would restore", before)
    assert tenantry("db restore copy.db")[1].startswith("Restored the dry run" if is_dry else "Restored the install")
    before = files()
    assert "give --replace" in tenantry("db restore copy.db --dry-run")[2]
    assert (tenantry("db restore copy.db --dry-run --replace")[0], files()) == (0, before)


def test_setting_up_a_dry_run_never_migrates_a_real_database(tenantry, tmp_path):
    with Database(url := f"sqlite:///{tmp_path}/real.db", "default") as real:
        schema.upgrade(real, schema.REVISIONS[1])
        assert "the two never mix" in tenantry(f"db upgrade --dry-run --database-url {url}")[2]
        assert schema.upgrade(real) == schema.REVISIONS[1]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ex", "explain"),
        ("db up", "upgrade"),
        ("doctor --worker", "--worker-service-account"),
        ("history -o j", "json"),
    ],
)
def test_the_shell_completes_commands_options_and_values(typed, offered, tenantry):
    asked = {"COMP_WORDS": f"tenantry {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert tenantry("", _TENANTRY_COMPLETE="complete_bash", **asked)[1].split() == [offered]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_there_is_a_completion_script_for_each_shell(shell):
    done = CliRunner().invoke(app, prog_name="tenantry", env={"_TENANTRY_COMPLETE": f"source_{shell}"})
    assert f"complete_{shell}" in done.stdout


def test_help_imports_nothing_heavy(tmp_path):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tenantry.cli", "run", "--help"],
        env=environment(tmp_path),
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    heavy = {"aiohttp", "alembic", "asyncio", "kubernetes", "nats", "psycopg", "rich", "sqlalchemy", "yaml"}
    heavy |= {"structlog", "prometheus_client"}
    heavy |= {f"tenantry.{layer}" for layer in ("admin", "reconciler.domain.decide", "sandbox", "store", "watcher")}
    assert imported & heavy == set()  # Not pydantic: typer itself imports that to parse a command line.


@pytest.mark.parametrize(("line", "code"), [("--help", 0), ("crds", 0), ("doctor", 1)])
def test_a_closed_pipe_is_no_error_and_hides_no_finding(line, code, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        done = subprocess.run([*COMMAND, line], env=environment(tmp_path), stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (code, b"")


def test_a_closed_standard_output_is_no_error(tmp_path):
    done = subprocess.run(f"{shlex.join(COMMAND)} crds >&-", shell=True, env=environment(tmp_path), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
