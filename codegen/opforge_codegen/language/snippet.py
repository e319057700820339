"""A piece of Python syntax in a spec: parsed, never executed."""

import ast
import warnings
from typing import NoReturn

MAX_NESTING = 64

Span = tuple[int, int]


class SnippetError(Exception):
    """A mistake in a snippet, at the characters `span` of its text."""

    def __init__(self, snippet: "Snippet", span: Span, cause: str) -> None:
        super().__init__(cause)
        self.snippet, self.span, self.cause = snippet, span, cause


class Snippet:
    """`text`, parsed between `prefix` and `suffix`. `origin` is the caller's own."""

    def __init__(self, text: str, origin: object, prefix: str = "", suffix: str = "") -> None:
        self.text, self.origin = text, origin
        indent = len(text) - len(text.lstrip())
        self._shift = indent - len(prefix)
        self._lines = (prefix + text.strip() + suffix).split("\n")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.statements = ast.parse("\n".join(self._lines)).body
        except SyntaxError as error:
            start = self._offset(error.lineno or 1, (error.offset or 1) - 1)
            raise SnippetError(self, (start, start + 1), f"bad syntax: {error.msg}") from None
        except (RecursionError, MemoryError):
            self._too_deep()
        level: list[ast.AST] = list(self.statements)
        for _ in range(MAX_NESTING):
            if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
                return
        self._too_deep()

    def error(self, node: ast.stmt | ast.expr | ast.arg, cause: str) -> SnippetError:
        line = self._lines[node.lineno - 1].encode()
        start = self._offset(node.lineno, len(line[: node.col_offset].decode()))
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return SnippetError(self, (start, start + len(line[node.col_offset : end].decode())), cause)

    def quote(self, node: ast.expr) -> str:
        start, end = self.error(node, "").span
        return repr(self.text[start : min(end, start + 60)])

    def _offset(self, line: int, column: int) -> int:
        before = sum(len(text) + 1 for text in self._lines[: line - 1])
        return max(0, before + column + self._shift)

    def _too_deep(self) -> NoReturn:
        cause = f"this nests deeper than {MAX_NESTING} levels; name some parts"
        raise SnippetError(self, (0, 1), cause) from None
