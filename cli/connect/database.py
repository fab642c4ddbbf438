"""Opens an installation's database for a command."""

import contextlib
import sys
from collections.abc import Iterator

from cli.connect.data_folder import DataFolder
from cli.options import RecordOptions
from store import schema
from store.database import Database, NoSchema
from tenantry.errors import TenantryError
from tenantry.names import plain


def database_for(options: RecordOptions, *, create: bool = False) -> Database:
    folder = DataFolder(options.name)
    if create and not options.database_url:
        folder.create()
    return Database(options.database_url or folder.database_url, options.installation, dry_run=options.dry_run)


@contextlib.contextmanager
def reading_database(options: RecordOptions) -> Iterator[Database]:
    """The real run's records; or the dry run's, if asked for or if there are no others. `dry_run` tells which."""
    with contextlib.ExitStack() as stack:
        database = stack.enter_context(database_for(options))
        try:
            database.dry_run = schema.check(database, writing=False)
        except NoSchema as error:
            database = stack.enter_context(
                database_for(RecordOptions(options.installation, options.database_url, True))
            )
            try:
                schema.check(database, writing=False)
            except NoSchema:
                raise error from None
        if database.dry_run:
            print("These are the records of a dry run: nothing was written to the cluster.", file=sys.stderr)
        with database.transaction(write=False) as connection:
            if schema.replay_is_unfinished(connection):
                raise TenantryError(
                    f"the replay into {database.address} is unfinished: run `tenantry replay` again, or start a worker"
                )
        yield database
        if database.unreadable:
            places = plain(", ".join(sorted(database.unreadable)))
            print(f"Damaged rows of {places} were left out: see `tenantry doctor`.", file=sys.stderr)
