from collections.abc import Mapping, Sequence

from opforge_runtime.registry import DTypeInfo

class DTypes:
    def __init__(
        self,
        infos: Sequence[DTypeInfo],
        casts: Mapping[tuple[str, str], str],
        loops: Mapping[str, int],
    ) -> None: ...
