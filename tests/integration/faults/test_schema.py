"""Migrations, and the databases that are refused."""

import importlib.util
import secrets

import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from store import membership, schema, tables
from store.database import Database, NoSchema
from tenantry.errors import TenantryError
from tests.integration.faults.stage import migrate, on_both


@pytest.fixture
def url(database, postgres, tmp_path):
    return postgres.url if database == "postgresql" else f"sqlite:///{tmp_path}/schema.db"


@pytest.fixture
def db(url):
    with Database(url, f"t{secrets.token_hex(4)}") as opened:
        yield opened


def test_the_migrations_make_exactly_the_models_tables(db):
    assert (migrate(db), migrate(db)) == (None, schema.REVISIONS[-1])
    with db.transaction() as sql:
        context = MigrationContext.configure(sql, opts={"compare_server_default": True})
        assert compare_metadata(context, tables.metadata) == []
        assert sorted(membership.cursors(sql)) == list(range(16))


def test_the_list_of_revisions_is_alembics():
    config = Config()
    config.set_main_option("script_location", "migrations:")
    found = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    assert tuple(reversed(found)) == schema.REVISIONS


def test_a_database_with_no_tables_or_an_older_schema_asks_for_an_upgrade(db):
    with pytest.raises(NoSchema, match="run `tenantry db upgrade`"):
        schema.check(db)
    migrate(db)
    # A copy of the module stands for the next release, since staged tests are using the real one.
    later = importlib.util.module_from_spec(schema.__spec__)
    schema.__spec__.loader.exec_module(later)
    later.REVISIONS = (*schema.REVISIONS, "next")
    with pytest.raises(TenantryError, match="is behind this release: run `tenantry db upgrade`"):
        later.check(db)


def test_a_later_releases_database_is_left_alone(db):
    migrate(db)
    with db.transaction() as sql:
        sql.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    for use in (schema.check, migrate):
        with pytest.raises(TenantryError, match=r"is ahead of this release \(its schema is 9999\).*tenantry replay"):
            use(db)


def test_another_installations_records_are_never_used(db, url):
    migrate(db)
    with Database(url, f"{db.installation}-other") as other:
        if db.is_sqlite:
            for use in (schema.check, migrate):
                with pytest.raises(TenantryError, match=f"belongs to the installation {db.installation}, not to"):
                    use(other)
        else:
            assert migrate(other) is None
            with other.transaction() as sql:
                membership.join(sql, "worker", 1, 0)
    assert schema.check(db) is False
    with db.transaction() as sql:
        assert membership.living(sql, 0) == {}


def test_a_file_with_someone_elses_tables_or_no_database_at_all_is_left_alone(tmp_path):
    with Database(f"sqlite:///{tmp_path}/theirs.db", "default") as theirs:
        with theirs.transaction() as sql:
            sql.exec_driver_sql("CREATE TABLE invoices (id INTEGER)")
        with pytest.raises(TenantryError, match="holds tables that are not Tenantry's"):
            migrate(theirs)
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database\n" * 100)
    with Database(f"sqlite:///{notes}", "default") as text, pytest.raises(TenantryError, match="is not a database"):
        migrate(text)
    assert notes.read_text() == "not a database\n" * 100


@on_both
def test_several_upgrades_at_once_set_a_database_up_once(stage, engine):
    stage.install(database=engine)
    url = stage.new_database(engine, "new")
    upgrades = [stage.tenantry.start("db", "upgrade", "--database-url", url) for _ in range(3)]
    assert [upgrade.wait(90) for upgrade in upgrades] == [0, 0, 0]
    assert sum("was set up" in upgrade.stdout for upgrade in upgrades) == 1
