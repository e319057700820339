"""A vendor's backend, with arrays and a dtype table of its own. Its hardware speaks OpenCL."""

from dataclasses import dataclass
from typing import ClassVar

from opforge_runtime.backends import Backend
from opforge_runtime.backends.opencl import OpenCL, OpenCLDevice


@dataclass
class Beads:
    array: object

    def __getattr__(self, name):
        return getattr(self.array, name)


class Frame(OpenCLDevice):
    group_size = 32

    def empty(self, shape, dtype):
        return self.describe(Beads(super().empty(shape, dtype).native))


class Abacus(Backend):
    name = "abacus"
    primitives = OpenCL.primitives
    tables: ClassVar = {"opforge": {"gather": ["int32", "float32"], "gather_grad": ["float32"]}}

    def __init__(self):
        self.kernels = {}

    def adopt(self, value):
        if not isinstance(value, Beads):
            return None
        return Frame(self, value.queue, None, self.kernels).describe(value)
