"""An installation's folder on this machine: its lock, its SQLite file, and the address of its private NATS."""

import contextlib
import fcntl
import time
from collections.abc import Iterator

from platformdirs import user_data_path

from tenantry.model.errors import TenantryError
from tenantry.process.settings import records_name


class DataFolder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.path = user_data_path("tenantry") / name
        self.database_url = f"sqlite:///{self.path / 'tenantry.db'}"

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise TenantryError(
                f"cannot create the data folder {self.path}: {error.strerror}; "
                "set XDG_DATA_HOME, or give --nats-url and --database-url"
            ) from error

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.create()
        with (self.path / "lock").open("a") as file:
            # The children of a `run` that was just killed hold the lock a moment longer.
            deadline = time.monotonic() + 1.5
            while not _try_lock(file.fileno(), fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise TenantryError(
                        f"another `tenantry run` is using {self.path}: stop it, or choose another --installation"
                    )
                time.sleep(0.05)
            yield

    def is_in_use(self) -> bool:
        try:
            with (self.path / "lock").open() as file:
                return not _try_lock(file.fileno(), fcntl.LOCK_SH)
        except OSError:
            return False

    def nats_url(self) -> str | None:
        """The URL of its private NATS, whether or not that is running."""
        try:
            return (self.path / "nats.url").read_text()
        except OSError:
            return None


def folders_of(installation: str) -> list[DataFolder]:
    """Its own, and its dry run's."""
    return [DataFolder(records_name(installation, dry_run)) for dry_run in (False, True)]


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
