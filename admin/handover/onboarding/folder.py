"""The files of a move. The same evidence always gives the same bytes, so a second run shows in a diff."""

import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tenantry.admin.access import built_in
from tenantry.admin.handover.confining import additions
from tenantry.admin.handover.confining.stream import as_yaml
from tenantry.admin.handover.onboarding import narrower
from tenantry.admin.handover.onboarding.move import Move
from tenantry.admin.handover.onboarding.survey import RELEASE, release_of
from tenantry.model.catalog import Catalog
from tenantry.model.errors import TenantryError, UsageError
from tenantry.model.kinds import CONSENT
from tenantry.model.names import plain, some
from tenantry.model.shapes import Body
from tenantry.model.times import spelled

_README = """\
# Moving {accounts} to consent

Run the commands in this folder. Replace what is in capitals.

{warnings}
## Steps

1. Add the entries of `tenantry-values.yaml` to your values for Tenantry's chart, and upgrade it.

2. Have each team approve its file in `apply/`, and apply the folder. That takes nothing away. For a team that says no,
   delete its file, and add its namespace to `--exclude` below.

   ```sh
   {apply}
   ```

3. Check that no namespace in use would lose a right. Go on only once this exits with 0.

   ```sh
   {check}
   ```

4. Deploy the controller through the filter, now and at each upgrade. From here on it serves only its tenants. Change
   `--allow` only in a later upgrade: when Helm 3 takes the Manager over, it leaves it as step 2 made it.

   ```sh
   {deploy}
   ```

## The way back

{keep}Deploy it without the filter. Once that has rolled out, remove the rest:

   ```sh
   kubectl delete --ignore-not-found -f apply/
   ```
"""
# Helm reads this annotation from the live object at an upgrade. In the manifests it would also outlast an uninstall.
_KEEP = """\
First tell Helm to leave the Manager and the roles, which the old Pods need until they have ended:

   ```sh
   kubectl annotate --overwrite {files} helm.sh/resource-policy=keep
   ```

"""


def files_of(move: Move, check: str) -> dict[str, str]:
    """The text of each file, by its path. `check` is the command line of the gate."""
    operator, who = move.operator, some(move.operator.accounts)
    parts = {
        "tenant-role": (f"What {who} may do in a namespace that consents.", additions.tenant_roles(operator)),
        "cluster-scoped": (
            "Kinds that are in no namespace. No consent covers these.",
            additions.cluster_scoped(operator),
        ),
        "own-namespace": (
            "Its own namespace, where Tenantry grants nothing.",
            (*additions.at_home(operator), *additions.for_the_proxy(operator)),
        ),
        "manager": ("Which namespaces may become tenants. Each also needs a Consent.", [additions.manager(operator)]),
    }
    files = {f"apply/{name}.yaml": _document(why, _for_helm(move, bodies)) for name, (why, bodies) in parts.items()}
    readme = _readme(move, check, [name for name, text in files.items() if text])
    ceiling = {"clusterRoles": operator.granted} | ({"labels": [operator.label]} if operator.label else {})
    spec = {"manager": {"namespace": operator.home, "name": operator.name}, "ceiling": ceiling}
    reads, tenants = [(one, move.reads_of(one)) for one in operator.accounts], set(move.tenants)
    for name, _, basis, evidence in move.findings:
        why = f"For the team of {name} to approve. {basis}: {evidence}."
        if name in tenants:
            why += f" This lets {who} do there what tenant-role.yaml lists. Deleting it ends that."
            files[f"apply/consent-{name}.yaml"] = _document(why, [CONSENT.manifest(operator.consent, name, spec=spec)])
        roles = (additions.bound_role(one, "reads", name, rules[name]) for one, rules in reads if name in rules)
        why += " This keeps only that. It is plain RBAC, which Tenantry neither grants nor revokes."
        files[f"apply/reads-{name}.yaml"] = _document(why, [body for pair in roles for body in pair])
    files["tenantry-values.yaml"] = _document(
        "Add these entries to the lists in your values for Tenantry's chart. Do not pass this file beside yours: Helm "
        "replaces a list, and what is no longer on one is revoked. If manager.watchNamespace is set, it must also "
        f"cover {operator.home} and each namespace that has a Consent in apply/.",
        [additions.values(operator)],
    )
    files |= {"narrower-role.yaml": "---\n".join(_proposals(move)), "README.md": readme}
    return {name: text for name, text in files.items() if text}


def write(folder: Path, files: dict[str, str]) -> None:
    """Writes nothing if a file that is there differs: it may hold someone's edits."""
    try:
        present = {name: (folder / name).read_bytes() for name in files if (folder / name).exists()}
        if differing := [
            name for name, data in present.items() if data.replace(b"\r\n", b"\n") != files[name].encode()
        ]:
            raise UsageError(
                f"{folder} already holds a different {some(differing, 3)}, so nothing was written: "
                "give --out a new folder, and compare the two"
            )
        # Applying the folder would bring back a namespace that has been left out since.
        if stale := sorted({f"apply/{path.name}" for path in folder.glob("apply/*.yaml")} - files.keys()):
            raise UsageError(
                f"{folder} holds {some(stale, 3)}, which is not part of this move: give --out a new folder"
            )
        for name in files.keys() - present.keys():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            # Half a role would still apply.
            draft = path.with_name(f".{path.name}.part")
            draft.write_bytes(files[name].encode())
            draft.replace(path)
    except OSError as error:
        raise TenantryError(f"cannot write to {folder}: {error.strerror} ({error.filename})") from error


def _document(comment: str, bodies: Sequence[Body]) -> str:
    lines = textwrap.wrap(plain(comment, 20_000), 100, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines) + as_yaml(bodies) if bodies else ""


def _release(move: Move) -> str | None:
    return next(filter(None, map(release_of, move.operator.workloads)), None)


def _for_helm(move: Move, bodies: Iterable[Body]) -> list[Body]:
    """Helm takes over an object that exists only if it has the release's marks."""
    if not (release := _release(move)):
        return list(bodies)
    annotations = {RELEASE: release, "meta.helm.sh/release-namespace": move.operator.home}
    marks = {"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": annotations}
    return [body | {"metadata": body["metadata"] | marks} for body in bodies]


def _proposals(move: Move) -> Iterator[str]:
    if not move.report:
        return
    for account in move.operator.accounts:
        used, unseen, never = narrower.propose(account, move.report)
        proposal = _document(
            f"A proposal for the rules of {account}, to put into its own manifests. It has what the proxy has seen "
            f"since {spelled(move.report.since)}, which may lack a deletion, an upgrade or a repair. A controller also "
            "needs the rights that it hands on in Roles, and any bind, escalate or impersonate inside a wildcard. "
            f"The last {len(unseen)} rules are kept because the proxy cannot see their use.",
            [additions.role(account.role("proposed"), None, (*used, *unseen))],
        )
        yield proposal + textwrap.indent(as_yaml([{"never used": [rule.as_body() for rule in never]}]), "# ")


def _confine_command(move: Move) -> list[str]:
    operator, offline = move.operator, Catalog(built_in.resources())
    requests = (one for rule in operator.wide for one in rule.requests() if not one.url)
    kinds = (one for one in requests if not offline.is_cluster_scoped(one.group, one.resource))
    read = {name for account in operator.accounts for name in move.reads_of(account)}
    lists = {
        "--allow": operator.options.allow or ["PATTERNS"],
        "--deny": operator.options.deny,
        "--pass-namespaces": sorted(read | {str(binding.namespace) for binding in operator.kept}),
        "--cluster-kinds": sorted({f"{one.resource.partition('/')[0]}.{one.group}" for one in kinds}),
    }
    flags = (f"{flag}={','.join(entries)}" for flag, entries in lists.items() if entries)
    return ["confine", f"--name={operator.name}", f"--image={operator.options.image}", *flags]


def _readme(move: Move, check: str, rendered: list[str]) -> str:
    """`rendered` are the files whose objects `confine` adds too."""
    home, words, keep = move.operator.home, _confine_command(move), ""
    if release := _release(move):
        # As Helm's own field manager, or Helm 4 would later meet a conflict over the fields that it changes.
        apply = "kubectl apply --server-side --field-manager=helm -f apply/"
        upgrade = ["helm", "upgrade", plain(release), "CHART", "-n", home, "--reuse-values", "--post-renderer=tenantry"]
        deploy = shlex.join([*upgrade, *(f"--post-renderer-args={word}" for word in words)])
        keep = _KEEP.format(files=" ".join(f"-f {name}" for name in rendered))
    else:
        apply = "kubectl apply -f apply/"
        deploy = f"{shlex.join(['tenantry', *words, '-n', home, '-f', 'MANIFESTS'])} | kubectl apply -n {home} -f -"
    # A wildcard is not emphasis, and a name is not HTML.
    warnings = "".join(f"- {text}\n" for text in move.warnings()).translate({ord(c): f"\\{c}" for c in "\\*<["})
    accounts = some(move.operator.accounts)
    return _README.format(accounts=accounts, warnings=warnings, apply=apply, check=check, deploy=deploy, keep=keep)
