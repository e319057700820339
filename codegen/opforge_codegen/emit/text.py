"""Writes text from a spec so that it stays text in each generated language."""

import re
from collections.abc import Iterable

from opforge_codegen.dtypes import GROUPS, DType

_CODE_SPAN = re.compile(r"(`[^`\n|]+`)")
_MARKDOWN = re.compile(r"[\\`*_{}\[\]<>#|&$~!:=%@]|^[-+]|(?<=\d)[.)](?=\s|$)", re.MULTILINE)
#: A backslash, or anything but printable ASCII.
_UNUSUAL = re.compile(r"\\|[^ -~]")


def _escaped(match: re.Match[str]) -> str:
    char = match[0]
    return char if char.isprintable() and char != "\\" else ascii(char)[1:-1]


def docstring(text: str, indent: int = 0) -> str:
    """A Python literal whose value is `text`, but for the indent of its later lines."""
    lines = [_UNUSUAL.sub(_escaped, line.rstrip()) for line in text.split("\n")]
    body = "\n".join(" " * indent + line if line else "" for line in lines).lstrip(" ")
    body = re.sub(r'"(?=""|"?$)', r'\\"', body)
    return f'"""{body}\n{" " * indent}"""' if len(lines) > 1 else f'"""{body}"""'


def markdown(text: str) -> str:
    """Markdown that shows `text` as written. Only `code spans` keep their meaning."""
    pieces = _CODE_SPAN.split("\n".join(line.strip() for line in text.split("\n")))
    return "".join(
        piece if position % 2 else _MARKDOWN.sub(r"\\\g<0>", piece)
        for position, piece in enumerate(pieces)
    )


def _backticks(text: str, least: int) -> str:
    """A run of backticks that is longer than any in `text`."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def fenced(text: str, language: str) -> str:
    """A code block, without trailing spaces."""
    fence = _backticks(text, 3)
    return "\n".join([fence + language, *(line.rstrip() for line in text.split("\n")), fence])


def code(text: str) -> str:
    """A code span, for a table's cell. No text gives no span."""
    ticks, pad = _backticks(text, 1), " " * ("`" in text)
    return text and ticks + pad + text.replace("|", r"\|") + pad + ticks


def summary(text: str) -> str:
    """The first paragraph, on one line."""
    return " ".join(text.split("\n\n")[0].split())


def names(dtypes: Iterable[DType]) -> tuple[str, ...]:
    return tuple(dtype.name for dtype in dtypes)


def constant(dtypes: tuple[DType, ...]) -> str:
    """Python source for the names of `dtypes`: a group's constant, where one fits."""
    whole = (name.upper() for name, group in GROUPS.items() if group == dtypes)
    return next(whole, repr(names(dtypes)))
