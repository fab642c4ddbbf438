"""A stream of manifests that is changed in place. A document in which nothing changed keeps its bytes."""

import copy
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import yaml

from tenantry.admin.handover.confining.objects import faults_of, is_a
from tenantry.admin.preview.documents import Document, parse
from tenantry.model.errors import UsageError
from tenantry.model.kinds import NAMESPACE
from tenantry.model.shapes import Body

_MARKER = re.compile(rb"(^---(?:[ \t]+#.*\n|[ \t]*\r?\n|[ \t]))", re.MULTILINE)
_COMMENTS = re.compile(rb"(?:[ \t\r]*(?:#.*)?\n)*")
_TAG = "tag:yaml.org,2002:"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def text(self, text: str) -> yaml.Node:
        # kubectl takes `1e3` for a number, which PyYAML does not know. It can be a namespace.
        return self.represent_scalar(f"{_TAG}str", text, "'" if re.match(r"[-+.]*[0-9]", text) else None)

    def items(self, items: list[object]) -> yaml.Node:
        is_short = all(isinstance(item, str) for item in items) and len(str(items)) <= 80
        return self.represent_sequence(f"{_TAG}seq", items, flow_style=is_short)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.items)
_Dumper.add_implicit_resolver(f"{_TAG}bool", re.compile("[yYnN]$"), list("yYnN"))


class _Piece(NamedTuple):
    """What stands between two lines of `---`. It holds several objects if it is a List."""

    marker: bytes
    data: bytes
    documents: list[Document]
    bodies: list[Body]

    @property
    def has_changed(self) -> bool:
        return self.bodies != [document.value for document in self.documents]


class Stream:
    def __init__(self, source: str, data: bytes) -> None:
        """Raises UsageError, with the line, for what is no manifest."""
        if (encoding := json.detect_encoding(data)) != "utf-8":
            data = data.decode(encoding, "replace").encode()
        parts, self._pieces = [b"", *_MARKER.split(data)], list[_Piece]()
        for marker, text in zip(parts[::2], parts[1::2], strict=True):
            try:
                documents = _read(source, text)
            except UsageError:
                # Once more, with the lines before it, so that the error has the right number.
                before = b"".join(piece.marker + piece.data for piece in self._pieces) + marker
                _read(source, b"\n" * before.count(b"\n") + text)
                raise
            self._pieces.append(_Piece(marker, text, documents, [copy.deepcopy(one.value) for one in documents]))
        self.objects = [body for piece in self._pieces for body in piece.bodies]
        """Change these, and `written` shows it."""
        if not self.objects:
            # The command that feeds the pipe has probably failed.
            raise UsageError(f"there is no Kubernetes object in {source}")

    def written(self, added: Sequence[Body]) -> bytes:
        """New objects go before the first change, so that a right is given before the old one is taken away."""
        first = next((index for index, piece in enumerate(self._pieces) if piece.has_changed), 0)
        homes = {body["metadata"].get("namespace") for body in added}
        for index, piece in enumerate(self._pieces):
            if any(is_a(body, NAMESPACE) and body["metadata"]["name"] in homes for body in piece.bodies):
                first = max(first, index + 1)
        parts = [_text_of(piece) for piece in self._pieces]
        if added:
            parts.insert(first, b"---\n" + as_yaml(added).encode())
        joined = bytearray()
        for part in filter(None, parts):
            if joined and not joined.endswith(b"\n"):
                joined += b"\n"
            joined += (b"---\n" if joined and not _MARKER.match(part) else b"") + part
        return bytes(joined)


def as_yaml(bodies: Iterable[Body]) -> str:
    return _serialized(_node(body, None, None) for body in bodies)


def _read(source: str, data: bytes) -> list[Document]:
    documents = list(parse(source, data))
    for document in documents:
        for location, fault in faults_of(document.value):
            raise document.error(f"{'.'.join(map(str, location))} of this {document.value['kind']} {fault}", location)
    return documents


def _text_of(piece: _Piece) -> bytes:
    if not piece.has_changed:
        return piece.marker + piece.data
    comments = _COMMENTS.match(piece.data)
    nodes = (_node(body, one.value, one.node) for body, one in zip(piece.bodies, piece.documents, strict=True))
    marker = b"---\n" if piece.marker.endswith((b" ", b"\t")) else piece.marker
    return marker + (comments[0] if comments else b"") + _serialized(nodes).encode()


def _serialized(nodes: Iterable[yaml.Node]) -> str:
    return "---\n".join(yaml.serialize(node, Dumper=_Dumper, width=2**30, allow_unicode=True) for node in nodes)


def _node(value: Any, before: Any, node: yaml.Node | None) -> yaml.Node:
    """Reuses the nodes of what is as `before`. A scalar then keeps its spelling, whatever PyYAML took `0o644` for."""
    if node and value == before and not (isinstance(value, dict) and len(value) != len(node.value)):
        return node
    if isinstance(value, dict) and isinstance(node, yaml.MappingNode):
        old = {key.value: child for key, child in node.value}
        pairs = [(_node(key, None, None), _node(one, before.get(key), old.get(key))) for key, one in value.items()]
        return yaml.MappingNode(node.tag, pairs, flow_style=False)
    if isinstance(value, list) and isinstance(node, yaml.SequenceNode):
        named = {_name(item): (item, child) for item, child in zip(before, node.value, strict=True)}
        items = [_node(item, *named.get(_name(item), (None, None))) for item in value]
        return yaml.SequenceNode(node.tag, items, flow_style=not items)
    return _Dumper(None, sort_keys=False).represent_data(value)  # type: ignore[arg-type]


def _name(item: object) -> str:
    """The key by which an item of a changed list is matched with the item that it was."""
    return repr(item.get("name", item) if isinstance(item, dict) else item)
