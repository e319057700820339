from typing import Any

from opforge_runtime.backends import Device
from opforge_runtime.core.driver import Driver

class Family(Driver):
    def on(self, device: Device) -> Family: ...
    def read(self, value: Any, described: bool = False) -> Any: ...
    def result(
        self, shape: tuple[Any, ...], dtype: str, out: Any = None, described: bool = False
    ) -> Any: ...
