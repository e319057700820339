"""The error types, and the wording behind the generated dtype checks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


class DTypeError(TypeError):
    """An op does not take this dtype, or these dtypes together."""


class ScalarRangeError(ValueError, OverflowError):
    """A Python number does not fit a dtype. NumPy raises OverflowError for that."""


class Given:
    """The dtypes that a call brought, by argument, for its op's generated check to judge.

    `offered` is what the backend's device has for each parameter, and `limit` why that is less than
    the spec says.
    """

    def __init__(
        self,
        op: str,
        dtypes: Mapping[str, np.dtype[Any]],
        backend: str,
        offered: Mapping[str, Sequence[str]],
        limit: str | None,
    ) -> None:
        self.op, self.dtypes = op, dtypes
        self.backend, self.offered, self.limit = backend, offered, limit

    def _of(self, parameters: Sequence[str]) -> dict[str, str]:
        """A label is a parameter's name, perhaps followed by an index or a remark."""
        return {
            label: dtype.name
            for label, dtype in self.dtypes.items()
            if label.replace("[", " ").split()[0] in parameters
        }

    def require(
        self,
        parameters: Sequence[str],
        allowed: Mapping[str, Sequence[str]],
        reasons: Mapping[str, tuple[Sequence[str], str]] | None = None,
    ) -> None:
        excluded, why = (reasons or {}).get(self.backend, ((), ""))
        offered = self.offered[parameters[0]]
        declared = allowed.get(self.backend, offered)
        supported = [name for name in declared if name in offered]
        for label, name in self._of(parameters).items():
            if name not in supported:
                reason = why if name in excluded else name in declared and self.limit
                others = ", ".join(supported) or f"none, as the op runs on {', '.join(allowed)}"
                raise DTypeError(
                    f"{self.op}: {label} has dtype {name}, which is not supported on {self.backend}"
                    f"{f' ({reason})' if reason else ''}; supported dtypes: {others}"
                )

    def require_same(self, parameters: Sequence[str]) -> None:
        given = self._of(parameters)
        if len(set(given.values())) > 1:
            listed = " and ".join(f"{label} has dtype {name}" for label, name in given.items())
            raise DTypeError(f"{self.op}: {listed}, but they must have the same dtype")


def brief(value: object) -> str:
    """A value for a message, however large it is."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    text = str(value) if isinstance(value, np.generic) else repr(value)
    return text if len(text) <= 100 else f"{text[:100]}..."
