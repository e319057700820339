"""YAML as a tree that remembers where each piece stands.

Every scalar stays text, and the schema says what it means. So YAML 1.1's traps do not arise:
`on` and `no` are names, and `1e-5` is what it looks like.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from opforge_codegen.spec.problems import Problem, SpecError

MAX_BYTES = 1 << 20
#: Characters after aliases are expanded, each node counting as `_NODE_WEIGHT` more.
MAX_EXPANDED = 4 << 20
MAX_DEPTH = 16
MAX_PROBLEMS = 100
_NODE_WEIGHT = 16
# What comes before a scalar's text, and then each character of it as the file spells it.
_OPENING = re.compile(r"""(?:&\S+\s+)?(?:[|>].*|["'])?""")
_PIECE = re.compile(r"(?P<blank>\s)|''|.")
_ESCAPED_PIECE = re.compile(r"(?P<blank>\s|\\[nrt\s])|\\(?:x..|u.{4}|U.{8}|.)|.")
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass
class Node:
    """A scalar (`text`), a list (`items`) or a mapping (`keys` and `values`)."""

    start: int
    end: int
    text: str = ""
    style: str | None = None
    items: list["Node"] | None = None
    keys: dict[str, "Node"] = field(default_factory=dict)
    values: dict[str, "Node"] | None = None
    weight: int = _NODE_WEIGHT

    def __getitem__(self, step: str | int) -> "Node":
        """A child, or this node where the spec leaves that child out."""
        if isinstance(step, int):
            return self.items[step] if self.items else self
        return (self.values or {}).get(step, self)

    def key(self, name: str) -> "Node":
        return self.keys.get(name, self)

    def plain(self) -> object:
        if self.items is not None:
            return [item.plain() for item in self.items]
        if self.values is not None:
            return {key: value.plain() for key, value in self.values.items()}
        return None if self.style is None and self.text in _NULLS else self.text


class Document:
    """A spec's text, its tree, and the problems found in it so far."""

    def __init__(self, path: Path) -> None:
        self.file = str(path)
        self.text = ""
        self.problems: list[Problem] = []
        self._anchors: dict[str | None, Node] = {}
        if path.stat().st_size > MAX_BYTES:
            raise self._fatal(0, f"the spec is larger than the limit of {MAX_BYTES} bytes")
        try:
            self.text = path.read_text(encoding="utf-8-sig")
            self.root = self._read(yaml.parse(self.text, yaml.SafeLoader))
        except UnicodeDecodeError as error:
            self.text = error.object[: error.start].decode()
            cause = f"byte 0x{error.object[error.start]:02x} is not UTF-8; save the file as UTF-8"
            raise self._fatal(len(self.text), cause) from None
        except (ValueError, OverflowError):
            escape = re.search(r"\\U(?!000|0010)[0-9a-fA-F]{8}", self.text)
            raise self._fatal(
                escape.start() if escape else 0, "this escape is no character"
            ) from None
        except yaml.reader.ReaderError as error:
            cause = f"the character U+{error.character:04X} is not allowed in YAML"
            raise self._fatal(error.position, cause) from None
        except yaml.MarkedYAMLError as error:
            cause = f"invalid YAML: {error.problem} {error.context or ''}".rstrip()
            if error.problem == "mapping values are not allowed here":
                cause += "; check the indent, and quote any text that has ': ', as a signature does"
            if "\xa0" in self.text:
                line = self.text.count("\n", 0, self.text.index("\xa0")) + 1
                cause += f"; line {line} has a no-break space, which YAML does not take for a space"
            raise self._fatal(
                error.problem_mark.index if error.problem_mark else 0, cause
            ) from None

    def report(self, node: Node, cause: str, span: tuple[int, int] | None = None) -> None:
        """Notes a problem at `node`, or at the characters `span` of its text."""
        start, end = node.start, node.end
        if span:
            start = self._locate(node, span[0])
            end = start + span[1] - span[0]
        self._note(start, end, cause)

    def error(self) -> SpecError:
        return SpecError(self.file, self.text.split("\n"), self.problems)

    def _note(self, start: int, end: int, cause: str) -> None:
        column = start - self.text.rfind("\n", 0, start) - 1
        self.problems.append(Problem(self.text.count("\n", 0, start), column, cause, end - start))
        if len(self.problems) == MAX_PROBLEMS:
            self.problems.append(
                Problem(self.text.count("\n") + 1, 0, "too many errors; the rest is unchecked")
            )
            raise self.error()

    def _fatal(self, position: int, cause: str) -> SpecError:
        self._note(position, position + 1, cause)
        return self.error()

    def _locate(self, node: Node, offset: int) -> int:
        """Where a scalar's character stands in the file, past quotes, indents and folds."""
        opening = _OPENING.match(self.text, node.start, node.end)
        pieces = _ESCAPED_PIECE if node.style == '"' else _PIECE
        before = len("".join(node.text[:offset].split()))
        found = pieces.finditer(self.text, opening.end() if opening else node.start, node.end)
        visible = (piece.start() for piece in found if not piece["blank"])
        return next(itertools.islice(visible, before, None), max(node.start, node.end - 1))

    def _read(self, events: Iterator[yaml.Event]) -> Node:
        roots = [self._node(event, events, 0) for event in events if _is_node(event)]
        if len(roots) > 1 and roots[1].plain() is not None:
            raise self._fatal(
                roots[1].start, "a spec is one YAML document, but another starts here"
            )
        return roots[0] if roots else Node(0, 0)

    def _node(self, event: yaml.Event, events: Iterator[yaml.Event], depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark and event.end_mark
        node = Node(event.start_mark.index, event.end_mark.index)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._fatal(node.start, f"no finished anchor is named {event.anchor!r}")
            if depth + _height(self._anchors[event.anchor]) <= MAX_DEPTH:
                return self._anchors[event.anchor]
        if depth > MAX_DEPTH or isinstance(event, yaml.AliasEvent):
            raise self._fatal(node.start, f"the spec nests deeper than {MAX_DEPTH} levels")
        if getattr(event, "tag", None):
            self.report(node, "a spec uses no YAML tags; quote text that starts with '!'")
        if isinstance(event, yaml.ScalarEvent):
            # JSON writes an emoji as two escapes. A lone one is left for the schema to refuse.
            halves = event.value.encode("utf-16-le", "surrogatepass")
            node.text, node.style = halves.decode("utf-16-le", "surrogatepass"), event.style
            node.weight += len(node.text)
        else:
            children = self._children(node, events, depth)
            if isinstance(event, yaml.SequenceStartEvent):
                node.items = children
            else:
                self._pair(node, children)
        self._anchors[event.anchor] = node
        return node

    def _children(self, parent: Node, events: Iterator[yaml.Event], depth: int) -> list[Node]:
        children = []
        while _is_node(event := next(events)):
            children.append(self._node(event, events, depth + 1))
            parent.weight += children[-1].weight
            if parent.weight > MAX_EXPANDED:
                cause = f"aliases expand the spec past the limit of {MAX_EXPANDED} characters"
                raise self._fatal(parent.start, cause)
        return children

    def _pair(self, node: Node, children: list[Node]) -> None:
        node.values = {}
        merged: list[Node] = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if key.text.count(")") > key.text.count("(") and value.plain() is None:
                raise self._fatal(key.start, "in braces, a comma ends a value; put it in quotes")
            if key.items is not None or key.values is not None:
                self.report(key, "a key must be a name")
            elif key.text == "<<" and key.style is None:
                if merged:
                    self.report(key, "duplicate key '<<'; list the mappings in one, as in [*a, *b]")
                merged += value.items or [value]
            elif key.text in node.keys:
                line = self.text.count("\n", 0, node.keys[key.text].start) + 1
                self.report(key, f"duplicate key {key.text!r}; the first is on line {line}")
            else:
                node.keys[key.text], node.values[key.text] = key, value
        for source in merged:
            if source.values is None:
                self.report(source, "'<<' merges a mapping, which this is not")
            for name, value in (source.values or {}).items():
                node.keys.setdefault(name, source.keys[name])
                node.values.setdefault(name, value)


def _is_node(event: yaml.Event) -> bool:
    return isinstance(event, yaml.NodeEvent)


def _height(node: Node) -> int:
    children = node.items or (node.values or {}).values()
    return max((1 + _height(child) for child in children), default=0)
