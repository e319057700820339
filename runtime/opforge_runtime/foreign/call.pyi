from typing import Any

from opforge_runtime.core.driver import Driver

def call_directly(driver: Driver, arguments: tuple[Any, ...]) -> Any: ...
