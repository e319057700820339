from typing import Any

from opforge_runtime.registry import OpInfo, Suite
from opforge_runtime.results import Spec

class Driver:
    @property
    def name(self) -> str: ...
    @property
    def info(self) -> OpInfo: ...
    @property
    def differentiable(self) -> bool: ...
    @property
    def views(self) -> bool: ...
    def __init__(
        self,
        suite: Suite,
        info: OpInfo,
        backend: str,
        table: dict[str, tuple[str, ...]],
        limit: str | None,
    ) -> None: ...
    def infer(
        self, arguments: tuple[Any, ...], plan: dict[str, Any] | None = None
    ) -> Spec | tuple[Spec, ...]: ...
