"""Commands that look after the database, the log and the CRDs."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tenantry.cli.options import DatabaseUrl, InstallationOptions, LookupOptions, NatsOptions, Preview
from tenantry.cli.output import printable, progress_bar
from tenantry.model.errors import UsageError
from tenantry.model.times import duration
from tenantry.process.settings import RecordSettings

Replace = Annotated[bool, Option("--replace", help="Drop this installation's rows first, history included.")]


def upgrade(
    installation: InstallationOptions,
    database_url: DatabaseUrl = None,
    dry_run: Annotated[bool, Option("--dry-run", help="No preview: set up a dry run's own tables instead.")] = False,
) -> None:
    """Create or migrate the tables. It is safe to repeat, even concurrently.

    Example:
        tenantry db upgrade --database-url postgresql://db.example.com/tenantry
    """
    from tenantry.store import schema
    from tenantry.wiring.database import database_for

    with database_for(RecordSettings(installation.installation, database_url, dry_run), create=True) as database:
        before, head = schema.upgrade(database), schema.REVISIONS[-1]
    what = "is already at" if before == head else "was upgraded to" if before else "was set up at"
    print(f"The database{' of the dry run' * dry_run} at {database.address} {what} schema {head}.")


def backup(where: LookupOptions, path: Annotated[Path, Argument(metavar="PATH", help="The new file.")]) -> None:
    """Save a consistent copy of the database here, as a new SQLite file.

    Example:
        tenantry db backup tenantry-2027-03-01.db
    """
    from tenantry.store import copies
    from tenantry.wiring.asking import reaching
    from tenantry.wiring.database import database_for

    with reaching(where.lookup) as server, database_for(where.lookup.records) as database:
        copies.back_up(server.answer("backup", {}, lambda *_: None) if server else copies.parts(database), path)
    name, source = (server.installation, server.place) if server else (database.installation, database.address)
    print(printable(f"Saved the installation {name}, from {source}, in {path}."))


def restore(
    installation: InstallationOptions,
    path: Annotated[Path, Argument(metavar="PATH", help="A file of `db backup`.")],
    database_url: DatabaseUrl = None,
    replace: Replace = False,
    dry_run: Preview = False,
) -> None:
    """Load a backup in one transaction. Running workers catch up from the log.

    Example:
        tenantry db restore tenantry-2027-03-01.db --replace
    """
    from tenantry.store import copies, schema
    from tenantry.store.database import Database
    from tenantry.wiring.database import database_for

    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    with Database(copies.url_of(path), installation.installation) as source:
        # The backup of a dry run goes into a dry run's records.
        records = RecordSettings(source.installation, database_url, schema.check(source, writing=False))
        with database_for(records, create=not dry_run) as target:
            (copies.check_restorable if dry_run else copies.restore)(source, target, replace=replace)
    what = f"the {'dry run' if records.dry_run else 'installation'} {records.installation}"
    print(printable(f"{'Would restore' if dry_run else 'Restored'} {what} from {path} into {target.address}."))


async def replay(
    installation: InstallationOptions,
    nats: NatsOptions,
    database_url: DatabaseUrl = None,
    replace: Replace = False,
) -> None:
    """Rebuild SQL from the log alone. It resumes an interrupted run.

    Example:
        tenantry replay --database-url sqlite:///rebuilt.db
    """
    from tenantry.store import schema
    from tenantry.store.replay import replay as rebuild
    from tenantry.wiring.database import database_for
    from tenantry.wiring.log import log_even_if_stopped

    async with log_even_if_stopped(nats.settings(), installation.installation) as log:
        await log.state()  # With no log to replay, no database is made.
        with database_for(RecordSettings(installation.installation, database_url), create=True) as database:
            schema.upgrade(database)
            with progress_bar("Replaying") as progress:
                done = await rebuild(log, database, replace=replace, progress=progress)
    print(f"Replayed {done.applied} events into {database.address}.")


async def compact(
    installation: InstallationOptions,
    nats: NatsOptions,
    older_than: Annotated[str, Option(metavar="DURATION", help="Keep every event newer than this, such as 90d.")],
) -> None:
    """Shorten the log, keeping what the present state needs. Workers may keep running.

    Example:
        tenantry compact --older-than 90d
    """
    age = timedelta(seconds=duration("--older-than", older_than))
    from tenantry.log import compaction
    from tenantry.wiring.log import log_even_if_stopped

    async with log_even_if_stopped(nats.settings(), installation.installation) as log:
        with progress_bar("Reading") as progress:
            done = await compaction.compact(log, datetime.now(UTC) - age, progress)
    print(f"Removed {done.removed} events; the log holds {done.kept}.")


def crds() -> None:
    """Print the CRDs of Manager and Consent.

    Example:
        tenantry crds | kubectl apply --server-side -f -
    """
    from importlib.resources import files

    found = sorted((files("tenantry") / "crds").iterdir(), key=lambda file: file.name)
    print("---\n".join(file.read_text() for file in found if file.name.endswith(".yaml")), end="")
