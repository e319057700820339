"""The `map` family: the shapes and results of elementwise ops and their gradients."""

from opforge_runtime.abi cimport MAX_OPERANDS
from opforge_runtime.core.driver cimport ABSENT
from opforge_runtime.core.dtypes cimport COMPLEX
from opforge_runtime.core.output cimport accept_out, deliver, fresh, has_out, overlaps
from opforge_runtime.core.sizes cimport *
from opforge_runtime.core.view cimport View, elements, same_shape, start_view
from opforge_runtime.cpu.map cimport Map, Operand, run_map
from opforge_runtime.cpu.unbroadcast cimport run_summed
from opforge_runtime.families.elementwise cimport Cell, Elementwise, Operands

import numpy as np


cdef class Family(Elementwise):
    cdef bint reduces, is_gradient
    cdef int outputs
    # For each result of a gradient, its input.
    cdef int owners[MAX_OPERANDS]

    def __init__(self, suite, info, *place):
        super().__init__(suite, info, *place)
        self.reduces, self.is_gradient = "all" in info.options, len(info.differentiates) > 0
        self.outputs = 0 if self.reduces else len(next(iter(info.kernels.values())).outputs)
        inputs = [parameter.name for parameter in info.parameters if parameter.variable]
        for position, name in enumerate(info.differentiates):
            self.owners[position] = inputs.index(name)

    cdef object call(self, Call* call):
        cdef Operands operands
        cdef int k
        keep = self.read_inputs(call, &operands)
        cdef const Cell* cell = self.find_cell(call, &operands)
        self.read_attributes(call, operands.attributes)
        cdef Map map = Map(
            cell.loop, &operands.attributes[0], &operands.shape, &operands.at[0], self.inputs,
            self.outputs, False,
        )
        if self.reduces:
            return self.reduce_all(call, &operands, &map)
        self.broadcast_shapes(call, &operands)
        if call.plan:
            self.write_plan(call, &operands)
        for k in range(self.inputs, self.inputs + self.outputs):
            operands.at[k].dtype, operands.at[k].first_axis = cell.dtypes[k], 0
            start_view(&operands.at[k].view, cell.dtypes[k], NULL)
        if self.out == ABSENT:
            return self.several_results(call, &map, cell)
        return self.one_result(call, &map)

    cdef int broadcast_shapes(self, Call* call, Operands* operands) except -1:
        """The shape rule. A gradient's first input has no say in it, but must match it."""
        cdef View* shape = &operands.shape
        cdef Operand* operand
        cdef int k, axis, room, most = -1
        cdef Py_ssize_t aligned = self.integer(call, self.align, -1)
        start_view(shape, NULL, NULL)
        for k in range(self.is_gradient, self.inputs):
            shape.ndim = max(shape.ndim, operands.at[k].view.ndim)
        for k in range(self.is_gradient, self.inputs):
            room = shape.ndim - operands.at[k].view.ndim
            operands.at[k].first_axis = aligned if room and aligned != -1 else room
            if room:
                most = room if most < 0 else min(most, room)
        if not -1 <= aligned <= max(most, 0):
            raise np.exceptions.AxisError(
                f"{self.name}: {self.show(call, self.align)}, "
                f"but must lie in [-1, {max(most, 0)}], as {self.show_shapes(call, operands)}"
            )
        for axis in range(shape.ndim):
            shape.shape[axis] = 1
        for k in range(self.is_gradient, self.inputs):
            operand = &operands.at[k]
            for axis in range(operand.view.ndim):
                room = operand.first_axis + axis
                shape.shape[room] = broadcast(call, shape.shape[room], operand.view.shape[axis])
                if shape.shape[room] == MISMATCH:
                    where = "" if aligned == -1 else f" when {self.show(call, self.align)}"
                    raise ValueError(
                        f"{self.name}: {self.show_shapes(call, operands)}, "
                        f"which do not broadcast{where}"
                    )
        if self.is_gradient:
            operands.at[0].first_axis = 0
            if not shapes_agree(call, shape, &operands.at[0].view):
                raise ValueError(
                    f"{self.name}: {self.show_shape(call, self.slots[0], &operands.at[0].view)}, "
                    f"but the inputs broadcast to {shape_of(call, shape)}"
                )
        return 0

    cdef str show_shapes(self, Call* call, const Operands* operands):
        return " and ".join([
            self.show_shape(call, self.slots[k], &operands.at[k].view)
            for k in range(self.is_gradient, self.inputs)
        ])

    cdef object one_result(self, Call* call, Map* map):
        cdef View* out = &map.operands[self.inputs].view
        cdef int k
        extend(call, out, map.shape.shape, map.shape.ndim)
        array = accept_out(self, call, out) if has_out(self, call) else fresh(self, call, out)
        if call.symbols:
            return array
        for k in range(self.inputs if has_out(self, call) else 0):
            if coincides(out, &map.operands[k].view):
                map.buffers_outputs = True
            elif overlaps(out, &map.operands[k].view):
                array = fresh(self, call, out)
                break
        run_map(map)
        return deliver(self, call, array, out)

    cdef tuple several_results(self, Call* call, Map* map, const Cell* cell):
        cdef Operand* outputs = map.operands + self.inputs
        cdef const View* like = map.shape
        cdef char* summed[MAX_OPERANDS]
        cdef bint any_whole = False
        cdef int k
        arrays = []
        for k in range(self.outputs):
            if self.is_gradient:
                like = &map.operands[self.owners[k]].view
                outputs[k].first_axis = map.operands[self.owners[k]].first_axis
            extend(call, &outputs[k].view, like.shape, like.ndim)
            arrays.append(fresh(self, call, &outputs[k].view))
        if call.symbols:
            return tuple(arrays)
        # The loop writes the results that need no summing, and the others to nowhere.
        for k in range(self.outputs):
            summed[k] = NULL
            if elements(&outputs[k].view) != elements(map.shape):
                summed[k], outputs[k].view.data = outputs[k].view.data, NULL
            else:
                any_whole = True
        if any_whole:
            run_map(map)
        map.outputs, map.buffers_outputs = 1, True
        for k in range(self.outputs):
            if summed[k]:
                outputs[0] = outputs[k]
                outputs[0].view.data, map.loop = summed[k], cell.summands[k]
                outputs[0].dtype = (
                    self.dtypes.complex128
                    if outputs[0].dtype.kind == COMPLEX else self.dtypes.float64
                )
                run_summed(map)
        return tuple(arrays)

    cdef object reduce_all(self, Call* call, Operands* operands, Map* map):
        cdef int k
        for k in range(self.inputs):
            operands.at[k].first_axis = 0
        if call.symbols:
            start_view(&operands.shape, self.dtypes.bool, NULL)
            if call.plan:
                self.write_plan(call, operands)
            return fresh(self, call, &operands.shape)
        map.shape = &operands.at[0].view
        for k in range(self.inputs):
            if not same_shape(map.shape, &operands.at[k].view):
                return False
        return run_map(map)


cdef bint coincides(const View* out, const View* source) noexcept:
    """Whether each element of `out` is the very memory of that element of `source`."""
    cdef int axis
    if (
        out.data != source.data or out.dtype.size != source.dtype.size
        or not same_shape(out, source)
    ):
        return False
    for axis in range(out.ndim):
        if out.strides[axis] != source.strides[axis]:
            return False
    return True
