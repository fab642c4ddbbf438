"""Reads a question such as "get secrets". A mistyped one is refused, since its answer would be "nobody"."""

import difflib
from collections.abc import Collection, Iterable

from tenantry.admin.access import built_in
from tenantry.model.catalog import Catalog, Resource, is_built_in
from tenantry.model.errors import UsageError
from tenantry.model.kinds import NAMESPACE
from tenantry.model.names import quoted
from tenantry.model.rules import ANY, Request, Rule

_VERBS = (
    *(ANY, "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"),
    *("bind", "escalate", "impersonate", "use"),
)
_WITH_GROUP = ": write it with its group, as in certificates.cert-manager.io"


def words_of(text: str) -> list[str]:
    """Checks the form, which needs no cluster."""
    if len(words := text.split()) not in (2, 3):
        raise UsageError(
            f'--can {quoted(text)} is not VERB RESOURCE [NAME]: write it as in "get secrets", "create pods/exec" '
            'or "patch deployments.apps web"'
        )
    return words


def catalog_for(question: str, rules: Iterable[Rule]) -> Catalog:
    """For a question about the past: the built-in resources, and the custom ones that it or the rules name."""
    plural, _, group = words_of(question)[1].partition("/")[0].lower().partition(".")
    named = {(one, target.partition("/")[0]) for rule in rules for one in rule.groups for target in rule.resources}
    custom = sorted(pair for pair in {(group, plural), *named} if ANY not in pair and not is_built_in(pair[0]))
    # An add-on may not be installed, and its `gateways` must not make another group's ambiguous.
    shipped = (one for one in built_in.resources() if is_built_in(one.group))
    return Catalog([*shipped, *(built_in.resource(*pair) for pair in custom)])


def request_of(text: str, catalog: Catalog, rules: Collection[Rule]) -> Request:
    """`rules` are all that are bound: a verb or resource that one of them names is no typing error."""
    verb, target, name = (*words_of(text), "")[:3]
    verbs = {*_VERBS, *(known for rule in rules for known in rule.verbs)}
    if (verb := verb if verb in verbs else verb.lower()) not in verbs:
        raise UsageError(f"--can: {quoted(verb)} is not a verb{_hint(verb, verbs)}")
    qualified, slash, part = target.partition("/")
    plural, dot, group = qualified.partition(".")
    served = [] if plural == ANY else catalog.named(qualified)
    if len(served) > 1:
        raise UsageError(f"--can: {quoted(qualified)} could be {' or '.join(map(str, served))}: write one of those")
    if served:
        plural, group = served[0].kind.plural, served[0].group
    elif plural == ANY and not dot:
        group = ANY
    request = Request(verb, group, plural + slash + part, name)
    is_named = any(group in rule.groups and request.resource in rule.resources for rule in rules)
    if served:
        _check_served(served[0], request, is_named)
    elif plural != ANY and not is_named:
        hint = _hint(qualified, (form for one in catalog.resources for form in (str(one), one.kind.plural)))
        raise UsageError(f"--can: no resource {quoted(qualified)} is known, and no role names it{hint or _WITH_GROUP}")
    return request


def _check_served(resource: Resource, request: Request, is_named: bool) -> None:
    _, slash, part = request.resource.partition("/")
    if slash and not is_named and part not in (*resource.subresources, "finalizers"):
        raise UsageError(
            f"--can: {resource} has no subresource {quoted(part)}. To ask about one object, put its name after a space"
        )
    if not (resource.is_namespaced or str(resource) == NAMESPACE.plural or request.verb in ("bind", "use")):
        raise UsageError(f"--can: {resource} are in no namespace: ask `kubectl auth can-i` about them")


def _hint(word: str, known: Iterable[str]) -> str:
    return "".join(f": did you mean {close}?" for close in difflib.get_close_matches(word, set(known), n=1))
