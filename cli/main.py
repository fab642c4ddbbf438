"""The entry point: registers the commands, and turns errors into one line and an exit code."""

import atexit
import gc
import io
import os
import re
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from cli.commands import diagnosis, handover, listing, local, maintenance, preview, serving
from cli.declare import VERSION, register
from cli.output import discard_output
from tenantry.errors import TenantryError, UsageError

app = typer.Typer(
    name="tenantry",
    help="Gives a Kubernetes controller access to exactly the namespaces that both sides agreed on.",
    epilog="\b\nExample:\n  tenantry run --watch-namespace gitops,storefront",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
db = typer.Typer(help="Look after the database.", epilog="\b\nExample:\n  tenantry db upgrade", rich_markup_mode=None)


@app.callback()
@db.callback()
def _group(version: Annotated[bool, VERSION] = False) -> None:
    pass


register(app, serving.run, serving.watch, serving.work)
register(app, diagnosis.explain, diagnosis.doctor)
register(app, listing.tenants, listing.objects, listing.watchers, listing.history, listing.events)
register(app, preview.plan, handover.adopt, handover.release)
register(app, maintenance.replay, maintenance.compact, maintenance.crds)
register(app, local.demo, local.sandbox)
register(db, maintenance.upgrade)
app.add_typer(db, name="db")


def main() -> NoReturn:
    # Imports make a great many objects and no garbage: collecting less often shortens the start and the exit.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    # Go operators take this flag with one dash, and people bring it along that way.
    arguments = [f"-{word}" if word.partition("=")[0] == "-watch-namespace" else word for word in sys.argv[1:]]
    if sys.stdout is None:
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = app(arguments or ["--help"], prog_name="tenantry", standalone_mode=False)
        sys.stdout.flush()
    except TenantryError as error:
        _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except typer.Abort:
        _fail("stopped", 1)
    except typer.TyperException as error:
        _fail(_usage_message(error, arguments), getattr(error, "exit_code", 2))
    except KeyboardInterrupt:
        sys.exit(130)
    except (BrokenPipeError, SystemExit) as error:
        # The reader has what it wanted, as `head` does. Typer would call that a failure.
        if isinstance(error, SystemExit) and not isinstance(error.__context__, BrokenPipeError):
            raise
        discard_output()
        sys.exit(0)
    except OSError as error:
        discard_output()
        _fail(str(error), 1)
    sys.exit(code or 0)


def _usage_message(error: Exception, arguments: list[str]) -> str:
    message: str = getattr(error, "format_message", error.__str__)()
    # Typer prints an option's variables as a Python list.
    message = re.sub(r" \(env var: '\['(\w+)'.*?\]'\)", r" (or \1)", message)
    if len(arguments) > 1 and arguments[0].startswith("-"):
        return message.partition(" (Possible options")[0] + "; options follow the command"
    return message.replace(": Value error, ", ": ")


def _fail(message: str, code: int) -> NoReturn:
    line = "".join(character if character.isprintable() else " " for character in message)
    print(f"tenantry: {line}", file=sys.stderr)
    sys.exit(code)
