"""What a collective does with device arrays. Each method has a twin in the family's driver."""

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from opforge_runtime.backends import DeviceArray
from opforge_runtime.collective.meeting import Meeting
from opforge_runtime.device import layout, maps
from opforge_runtime.device.call import check_out, new_result
from opforge_runtime.errors import DTypeError

if TYPE_CHECKING:
    from opforge_runtime.families.collective import Family


class DeviceMemory:
    def __init__(self, driver: "Family", meeting: Meeting, x: DeviceArray) -> None:
        self.op, self.device, self.rule = driver.name, x.device, driver.on(x.device)
        self.rule.read(x, described=True)
        if meeting.engine.size > 1 and not meeting.engine.takes_device_arrays:
            raise ValueError(
                f"{self.op}: {driver.info.roles['source']} is on {self.device.name}, which needs a "
                "torch.distributed group with the NCCL backend"
            )

    def result(self, shape: tuple[int, ...], dtype: str, out: Any = None) -> DeviceArray:
        self.rule.result(shape, dtype, out, described=True)
        if isinstance(out, DeviceArray):
            if prod(shape) or not out.writable:
                check_out(self.op, out)
            return out
        try:
            return new_result(self.op, self.device, shape, np.dtype(dtype))
        except DTypeError as error:
            raise DTypeError(f"{self.op}: {error}") from None

    def is_dense(self, array: DeviceArray) -> bool:
        return layout.is_contiguous(array)

    def overlap(self, a: DeviceArray, b: DeviceArray) -> bool:
        return layout.may_overlap(a, b)

    def copy(self, out: DeviceArray, source: DeviceArray) -> None:
        if prod(out.shape):
            with self.device.working([out, source], [out]):
                maps.copy(out, source)

    def part(self, whole: DeviceArray, start: int, like: DeviceArray) -> DeviceArray:
        return whole.view(like.shape, layout.dense_strides(like.shape, like.dtype.itemsize), start)

    def share(
        self, meeting: Meeting, terms: str, piece: DeviceArray, whole: DeviceArray, sizes: list[int]
    ) -> None:
        if meeting.engine.size == 1:
            self.copy(self.part(whole, 0, piece), piece)
            return
        meeting.agree(terms)
        with self.device.working([whole, piece], [whole]):
            meeting.engine.gather_on_device(piece, whole, sizes)
