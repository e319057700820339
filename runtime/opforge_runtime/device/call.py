"""A call on device arrays: the CPU's checks and shape rule, and then the device's driver."""

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from opforge_runtime.backends.interface import Device, DeviceArray, Flag
from opforge_runtime.device import checks, layout, maps
from opforge_runtime.device.launch import Element, temporary
from opforge_runtime.device.sums import Lanes
from opforge_runtime.errors import DTypeError
from opforge_runtime.overlap import overlaps_itself
from opforge_runtime.results import Spec

if TYPE_CHECKING:
    from opforge_runtime.registry import OpInfo, Suite


class Call:
    """`plan` holds what the family's rule worked out, and `results` the Specs that it returned."""

    def __init__(
        self, suite: "Suite", info: "OpInfo", device: Device, arguments: dict[str, Any]
    ) -> None:
        self.info, self.device, self.arguments = info, device, arguments
        self.code = import_module(f"{suite.package}._device")
        self._driver = suite.driver(info.name, device)
        self.plan: dict[str, Any] = {}
        results = self._driver.infer(tuple(arguments.values()), self.plan)
        self.results: tuple[Spec, ...] = results if isinstance(results, tuple) else (results,)
        self.out: DeviceArray | None = arguments.get("out")
        self.written: list[DeviceArray] = []
        self._checks: list[tuple[str, Flag]] = []
        if self.out:
            _check_out(info.name, self.out)

    def run(self, driver: Callable[["Call"], Any]) -> Any:
        try:
            result = driver(self)
        except DTypeError as error:
            raise DTypeError(f"{self.info.name}: {error}") from None
        finally:
            self.device.finish(self.written)
        self.wait_for_checks()
        return result

    def array(self, value: Any) -> DeviceArray:
        """An argument on the device. Lists and scalars are on none, so they are uploaded."""
        if isinstance(value, DeviceArray):
            return value
        host = np.asarray(value)
        return self.device.upload(np.asarray(host, host.dtype.newbyteorder("="), order="C"))

    def role(self, role: str) -> Any:
        return self.arguments.get(self.info.roles.get(role, ""))

    def element(self, dtype: str) -> Element:
        return Element(*self.code.ELEMENTS[dtype])

    def function(self, name: str) -> maps.Function:
        return maps.Function(name, self.code.FUNCTIONS[name])

    def operand(self, array: DeviceArray, dtype: str) -> maps.Operand:
        """`array` for a function that takes it as `dtype`."""
        own = array.dtype.name
        cast = None if own == dtype else self.function(f"cast__{own}__{dtype}")
        return maps.Operand(array, self.element(own), self.element(dtype), cast)

    def lanes(self, dtype: np.dtype[Any]) -> Lanes:
        return Lanes(*self.code.LANES[dtype.name])

    def new(self, shape: tuple[Any, ...], dtype: np.dtype[Any]) -> DeviceArray:
        try:
            self.written.append(self.device.empty(shape, dtype))
        except MemoryError:
            nbytes = math.prod(shape) * dtype.itemsize
            raise MemoryError(
                f"{self.info.name}: no memory on {self.device.name} for a result of shape {shape} "
                f"and dtype {dtype}, {nbytes} bytes"
            ) from None
        return self.written[-1]

    def target(self, inputs: Sequence[DeviceArray | None]) -> DeviceArray:
        """Where the one result is computed: in `out`, unless that may overlap an input."""
        (result,) = self.results
        if not self.out:
            return self.new(result.shape, result.dtype)
        self.wait_for_checks()
        self.written.append(self.out)
        if any(array and layout.may_overlap(array, self.out) for array in inputs):
            return temporary(self.device, self.out.shape, result.dtype)
        return self.out

    def deliver(self, target: DeviceArray) -> Any:
        if self.out and target is not self.out:
            maps.copy(self.out, target)
        return (self.out or target).native

    def flag(self, role: str, error: type[Exception], waits: bool = False) -> Flag:
        """A flag for a kernel to set if the argument in `role` is bad. `checked` must follow."""
        name = self.info.roles[role]
        message = f"{self.info.name}: {name} was not valid, in a call whose checks were deferred"
        flag = None if waits else checks.deferred_flag(self.device, error, message)
        if flag is None:
            self._checks.append((name, flag := self.device.flag()))
        return flag

    def checked(self, flag: Flag) -> None:
        if any(flag is own for _, own in self._checks):
            flag.mark()

    def wait_for_checks(self) -> None:
        """Raises the CPU's own error, for which a bad argument alone is brought to the host."""
        pending, self._checks = self._checks, []
        bad = [name for name, flag in pending if flag.take()]
        if bad:
            on_host = {
                name: self.device.download(maps.contiguous(self.array(self.arguments[name])))
                for name in bad
            }
            self._driver.infer(tuple((self.arguments | on_host).values()))
            raise IndexError(
                f"{self.info.name}: {bad[0]} was not valid, but changed during the call"
            )


def _check_out(op: str, out: DeviceArray) -> None:
    if not out.writable:
        raise ValueError(f"{op}: out is read-only, but must be writable")
    if not layout.is_contiguous(out):
        # Only the addresses of this stand-in are looked at.
        twin = np.lib.stride_tricks.as_strided(
            np.empty(1, f"V{out.dtype.itemsize}"), out.shape, out.strides
        )
        if overlaps_itself(twin):
            raise ValueError(f"{op}: out has the strides {out.strides}, and overlaps itself")
