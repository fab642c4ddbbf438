"""The policy that `plan` and `adopt` use: the one that the workers stored, overridden by the options given."""

import dataclasses
import sys

from typer import Context

from cli.connect.data_folder import DataFolder
from cli.options import RecordOptions
from cli.policy_options import PolicyOptions
from reconciler.domain.policy import SETTING, Policy

FIELD_OF_OPTION = {
    "allow_namespace_management": "argocd_enabled",
    "argocd_cluster_config_namespaces": "cluster_config_namespaces",
    "forbidden_grace": "forbidden_grace_seconds",
    "restart_interval": "restart_seconds",
}


def choose_policy(invocation: Context, options: PolicyOptions, installation: str, database_url: str | None) -> Policy:
    """Also says on standard error where the policy came from."""
    policy = options.policy(installation)
    # An option counts as given even at its default value: `--argocd auto` has to win over a stored `full`.
    # Typer does not export the enum of sources, so they are told apart by name.
    given = [
        field.name
        for field in dataclasses.fields(options)
        if (source := invocation.get_parameter_source(field.name)) and source.name != "DEFAULT"
    ]
    origin = "the defaults, since no worker's policy was found in a database"
    if found := _stored(installation, database_url):
        fields = (FIELD_OF_OPTION.get(name, name) for name in given)
        policy, origin = found[0].model_copy(update={name: getattr(policy, name) for name in fields}), found[1]
    flags = ", ".join(f"--{name.replace('_', '-')}" for name in given)
    print(f"Policy: {flags} as given, and otherwise {origin}." if given else f"Policy: {origin}.", file=sys.stderr)
    return policy


def _stored(installation: str, database_url: str | None) -> tuple[Policy, str] | None:
    for dry_run in (False, True):
        records = RecordOptions(installation, database_url, dry_run)
        if not (database_url or DataFolder(records.name).path.exists()):
            continue  # There is no database, as in CI, so do not spend time on importing SQLAlchemy.
        from cli.connect.database import database_for
        from store import schema
        from store.database import NoSchema

        with database_for(records) as database:
            try:
                is_dry = schema.check(database, writing=False)
            except NoSchema:
                continue
            with database.transaction(write=False) as sql:
                text = schema.read_setting(sql, SETTING)
        if text:
            whose = "a dry run" if is_dry else "the workers"
            return Policy.model_validate_json(text), f"that of {whose}, from {database.address}"
    return None
