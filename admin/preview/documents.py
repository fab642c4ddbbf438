"""Parses YAML or JSON as kubectl does, into objects that know their file and line.

PyYAML does the parsing. Each correction here is for a file that kubectl applies, and PyYAML would refuse or misread.
"""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import yaml
from yaml.composer import Composer

from tenantry.model.errors import UsageError
from tenantry.model.names import quoted

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 100_000
_TAG = "tag:yaml.org,2002:"
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_STRING_OR_GAP = re.compile(r'"(?:\\.|[^"\\])*+"?|(?<=[}\]])(\s*+)(?=[{\[])')

Location = Sequence[str | int]


def lookalike(text: str) -> str | None:
    """Names the first character that looks like a plain space, quote or hyphen, or like nothing."""
    odd = (one for one in text if not one.isascii() and unicodedata.category(one) in ("Zs", "Cf", "Pi", "Pf", "Pd"))
    return next((f"a {unicodedata.name(one).lower()} (U+{ord(one):04X}): retype it" for one in odd), None)


@dataclass(frozen=True)
class Document:
    source: str
    node: yaml.Node
    value: Any

    def where(self, location: Location = ()) -> str:
        return f"{self.source}:{self.at(location).start_mark.line + 1}"

    def error(self, problem: str, location: Location = ()) -> UsageError:
        return UsageError(f"{self.where(location)}: {problem}")

    def at(self, location: Location) -> yaml.Node:
        """The node there, or else the nearest one around it."""
        node = self.node
        for step in location:
            if (child := dict(_children(node)).get(step)) is None:
                break
            node = child
        return node

    def refuse_repeated_keys(self, location: Location) -> None:
        """Checks this location and the path to it. kubectl would silently drop the first of two `deny` lists."""
        first: dict[str | int, yaml.Node] = {}
        for key, node in (pair for pair in _children(self.node) if not location or pair[0] == location[0]):
            child, earlier = Document(self.source, node, None), first.setdefault(key, node)
            if earlier is not node and key != "<<" and yaml.serialize(earlier) != yaml.serialize(node):
                raise child.error(f"the key {quoted(str(key))} is repeated: remove one")
            child.refuse_repeated_keys(location[1:])


def _children(node: yaml.Node) -> list[tuple[str | int, yaml.Node]]:
    if isinstance(node, yaml.MappingNode):
        return [(str(key.value), child) for key, child in node.value]
    return list(enumerate(node.value)) if isinstance(node, yaml.SequenceNode) else []


class _Loader(Composer, yaml.CSafeLoader):
    """The composer in C has no hook for the limits, and refuses an anchor's name that is used again."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self._depth, self._aliased, self._built = 0, 0, set[yaml.Node]()

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event: Any = self.peek_event()
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)
        self._check_limits(self._depth, event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def value_of(self, node: yaml.Node, depth: int = 0) -> Any:
        """As JSON: keys are text, and so is all that is no null, boolean or number. A later key or merge wins."""
        self._aliased += node in self._built
        self._built.add(node)
        self._check_limits(depth, node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            return [self.value_of(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            is_typed = node.tag.removeprefix(_TAG) in ("null", "bool", "int", "float") and ":" not in node.value
            return self.construct_object(node) if is_typed else node.value
        found: dict[str, Any] = {}
        for key, child in node.value:
            name, value = self.value_of(key, depth + 1), self.value_of(child, depth + 1)
            if key.tag != f"{_TAG}merge":
                found[name if isinstance(name, str) else json.dumps(name)] = value
            else:
                for base in reversed(value if isinstance(value, list) else [value]):
                    found |= base
        return found

    def _check_limits(self, depth: int, mark: Any) -> None:
        if depth > MAX_DEPTH:
            raise _PastLimit(problem=f"it is nested more than {MAX_DEPTH} deep", problem_mark=mark)
        if self._aliased > MAX_ALIASED_VALUES:
            raise _PastLimit(problem=f"aliases expand to more than {MAX_ALIASED_VALUES} values", problem_mark=mark)


class _PastLimit(yaml.MarkedYAMLError):
    pass


_Loader.bool_values = _Loader.bool_values | {"y": True, "n": False}
_Loader.add_implicit_resolver(f"{_TAG}bool", re.compile("[yYnN]$"), list("yYnN"))


def parse(source: str, data: bytes) -> Iterator[Document]:
    """Each object, those in a `List` included. Raises UsageError with the file and the line."""
    # Given bytes, libyaml refuses a Latin-1 comment and the byte order marks that `cat` leaves. kubectl takes both.
    text = data.decode(json.detect_encoding(data), "replace").replace("\ufeff", "")
    loader = _Loader(text := _json_as_yaml(text))
    try:
        while loader.check_node() and (node := loader.get_node()):
            try:
                document = Document(source, node, loader.value_of(node))
            except (ValueError, KeyError, TypeError) as error:
                raise Document(source, node, None).error("a value does not fit its tag") from error
            yield from _objects(document)
    except yaml.MarkedYAMLError as error:
        raise _not_yaml(source, text, error) from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise UsageError(f"{source}:{line}: this is not YAML or JSON: it holds a control character") from error


def _json_as_yaml(text: str) -> str:
    """JSON is YAML, except for escaped surrogates, and for several values in a row as jq prints them."""

    def mended(found: re.Match[str]) -> str:
        if found[1] is not None:
            return "\n" * max(1, found[1].count("\n")) + "--- "
        return re.sub(r"(\\u[dD][89a-fA-F]\w\w)|\\.", lambda one: "\ufffd" if one[1] else one[0], found[0])

    return _JSON_STRING_OR_GAP.sub(mended, text) if _JSON_START.match(text) and "\n---" not in text else text


def _objects(document: Document) -> Iterator[Document]:
    value, implied, items = document.value, {}, document.node
    if isinstance(value, dict):
        if len(kinds := [child for key, child in _children(items) if key == "kind"]) > 1:
            problem = 'the key "kind" is repeated: put a line of --- between two objects'
            raise Document(document.source, kinds[1], None).error(problem)
        if not (str(value.get("kind")).endswith("List") and "items" in value):
            yield document
            return
        implied = {"apiVersion": value.get("apiVersion"), "kind": value["kind"].removesuffix("List")}
        value, items = value["items"], document.at(["items"])
    if isinstance(value, list):
        nodes = dict(_children(items))
        for index, item in enumerate(value):
            node = nodes.get(index, items)
            yield from _objects(Document(document.source, node, implied | item if isinstance(item, dict) else item))
    elif value is not None:
        raise document.error("this is not a Kubernetes object")


def _not_yaml(source: str, text: str, error: yaml.MarkedYAMLError) -> UsageError:
    """Leaves out the parser's own message, because it quotes the line, which may be a Secret's."""
    line, began = error.problem_mark.line + 1 if error.problem_mark else 1, error.context_mark
    if isinstance(error, _PastLimit):
        return UsageError(f"{source}:{line}: {error.problem}")
    # A password that begins with * is taken for the name of an alias.
    cause = re.sub(r"(?<=undefined alias).*", "", str(error.problem))
    cause += f", {error.context} from line {began.line + 1}" if began and error.context else ""
    # The parser may stop a line after the character that misled it.
    near = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    if odd := "a tab: YAML is indented with spaces" if re.search(r"^ *\t", near, re.MULTILINE) else lookalike(near):
        cause += f". This line or the one before has {odd}"
    return UsageError(f"{source}:{line}: this is not YAML or JSON: {cause}")
