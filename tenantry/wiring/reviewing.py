"""Fetches the access review of one installation, or of those in several clusters."""

import contextlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from tenantry.admin.audit.question import Question
from tenantry.admin.audit.review import order
from tenantry.admin.audit.rows import KEYS, Answer, Row
from tenantry.admin.audit.today import with_others_bindings
from tenantry.kube.credentials import pin
from tenantry.kube.forward import Forwarder
from tenantry.model.errors import TenantryError, UsageError
from tenantry.process import pasting
from tenantry.process.settings import Lookup
from tenantry.wiring.asking import answering, reaching
from tenantry.wiring.remote import in_cluster
from tenantry.wiring.server import Server


def review_of(lookups: Sequence[Lookup], texts: Mapping[str, str]) -> Answer:
    """With several, each row and note names its context, and a cluster that cannot be reached is a warning."""
    asked, first = Question.of(texts, "--"), lookups[0]
    if len(lookups) == 1:
        first = first if _names_record(first) else _pinned(first)
        return _review(first, texts, reaching(first, namespace=asked.namespace))
    if _names_record(first):
        raise UsageError("--server and --database-url name one installation: leave them out with several --context")
    rows, notes, gaps, warnings = list[Row](), list[str](), list[str](), list[str]()
    for lookup in map(_pinned, lookups):
        try:
            # Not `reaching`: this machine's own records must not stand in for a cluster's.
            answer = _review(lookup, texts, in_cluster(lookup.cluster, lookup.installation, dry_run=lookup.dry_run))
        except TenantryError as error:
            warnings.append(f"{lookup.context}: This cluster is missing from the report: {error}.")
            continue
        rows += ({"cluster": lookup.context} | row for row in answer)
        for joined, own in ((notes, answer.notes), (gaps, answer.gaps), (warnings, answer.warnings())):
            joined += (f"{lookup.context}: {text}" for text in own)
    return Answer(sorted(rows, key=order), notes, gaps, lambda: warnings, ["cluster", *KEYS["review"]])


def _names_record(lookup: Lookup) -> bool:
    """Whether the caller names a record. That may be of any cluster, so no cluster is then read."""
    return bool(lookup.server or lookup.database_url)


def _review(lookup: Lookup, texts: Mapping[str, str], reached: AbstractContextManager[Server | None]) -> Answer:
    """Each command in the result has this cluster's context."""
    with pasting.in_context(lookup.context), reached as server, answering(server, "review", lookup, texts) as found:
        answer = found.taken()
        if not _names_record(lookup):
            answer = _with_cluster(answer, Question.of(texts, "--"), lookup, server)
        for row in answer:
            row["findings"] = pasting.in_answer(row["findings"])
        gaps, warnings = (list(map(pasting.in_text, lines)) for lines in (answer.gaps, answer.warnings()))
    return replace(answer, gaps=gaps, warnings=lambda: warnings)


def _pinned(lookup: Lookup) -> Lookup:
    """Reads the kubeconfig once. If it is wrong, the step that needs the cluster reports that."""
    with contextlib.suppress(TenantryError):
        return replace(lookup, pinned=pin(lookup.cluster))
    return lookup


def _with_cluster(answer: Answer, asked: Question, lookup: Lookup, server: Server | None) -> Answer:
    """Adds others' bindings, over the connection that brought the record if there is one."""
    own = server.tunnel.forwarder if server and server.tunnel else None
    try:
        with contextlib.nullcontext(own) if own else Forwarder.open(lookup.cluster) as client:
            return client.run(with_others_bindings(answer, asked, client.kube))
    except TenantryError as error:
        return replace(answer, gaps=[*answer.gaps, f"Not checked: others' RoleBindings for controllers ({error})."])
