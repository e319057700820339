"""The `own` family: a project's template, over cores that its `shapes` declare."""

from opforge_runtime.abi cimport MAX_OPERANDS
from opforge_runtime.core.output cimport accept_out, deliver, fresh, has_out
from opforge_runtime.core.sizes cimport *
from opforge_runtime.core.view cimport View, start_view
from opforge_runtime.cpu.cores cimport Cores, run_cores
from opforge_runtime.families.elementwise cimport Cell, Elementwise, Operands


cdef class Family(Elementwise):
    # Each operand's core: names and fixed sizes. The loop gets the named ones after the attributes.
    cdef tuple cores, named
    cdef int ranks[MAX_OPERANDS]

    def __init__(self, suite, info, *place):
        super().__init__(suite, info, *place)
        self.cores = info.cores
        sizes = [size for core in self.cores for size in core]
        self.named = tuple({x: None for x in sizes if isinstance(x, str) and x not in self.names})
        for k, core in enumerate(self.cores):
            self.ranks[k] = len(core)

    cdef object call(self, Call* call):
        cdef Operands operands
        cdef View* view = NULL
        cdef int k, count = len(self.cores)
        keep = self.read_inputs(call, &operands)
        cdef const Cell* cell = self.find_cell(call, &operands)
        self.read_attributes(call, operands.attributes)
        cdef dict sizes = self.read_shapes(call, &operands)
        for k, name in enumerate(self.named, self.attribute_count):
            operands.attributes[k].integer = sizes[name]
        arrays = []
        for k in range(self.inputs, count):
            view = &operands.at[k].view
            start_view(view, cell.dtypes[k], NULL)
            extend(call, view, operands.shape.shape, operands.shape.ndim)
            for size in self.cores[k]:
                append(call, view, sizes.get(size, size))
            if has_out(self, call):
                accept_out(self, call, view)
            # The loop may yet refuse, so `out` is written afterwards.
            arrays.append(fresh(self, call, view))
        if not call.symbols:
            self.run(&operands, cell)
        if "tuple" in self.info.options:
            return tuple(arrays)
        return arrays[0] if call.symbols else deliver(self, call, arrays[0], view)

    cdef dict read_shapes(self, Call* call, Operands* operands):
        """The shape rule. Returns the size of each name, and leaves the other axes' shape."""
        cdef View* shape = &operands.shape
        cdef const View* view
        cdef Py_ssize_t size
        cdef int k, axis, outer
        cdef dict sizes = {}
        for name in [x for core in self.cores for x in core if x in self.names]:
            k = self.names.index(name)
            sizes[name] = self.size(call, k, <object>call.arguments[k])
        start_view(shape, NULL, NULL)
        for k in range(self.inputs):
            while shape.ndim < operands.at[k].view.ndim - self.ranks[k]:
                append(call, shape, 1)
        for k in range(self.inputs):
            view = &operands.at[k].view
            outer = view.ndim - self.ranks[k]
            if outer < 0:
                self.refuse_shapes(call, operands)
            for axis, name in enumerate(self.cores[k], outer):
                size = view.shape[axis]
                size = same(call, sizes.get(name, size) if isinstance(name, str) else name, size)
                if size == MISMATCH:
                    self.refuse_shapes(call, operands)
                sizes[name] = size
            for axis in range(shape.ndim - outer, shape.ndim):
                size = broadcast(call, shape.shape[axis], view.shape[axis - shape.ndim + outer])
                if size == MISMATCH:
                    self.refuse_shapes(call, operands)
                shape.shape[axis] = size
        return sizes

    cdef int refuse_shapes(self, Call* call, const Operands* operands) except -1:
        given = [
            self.show_shape(call, self.slots[k], &operands.at[k].view) for k in range(self.inputs)
        ]
        given += [self.show(call, k) for k, x in enumerate(self.names) if x in sum(self.cores, ())]
        wanted = [f"({', '.join(map(str, ('...', *core)))})" for core in self.cores[:self.inputs]]
        raise ValueError(
            f"{self.name}: {' and '.join(given)}, but the shapes must be {' and '.join(wanted)}, "
            "where the leading axes broadcast"
        )

    cdef int run(self, Operands* operands, const Cell* cell) except -1:
        cdef int k, count = len(self.cores)
        for k in range(count):
            operands.at[k].dtype = cell.dtypes[k].compute
        cdef Cores cores = Cores(
            cell.loop, &operands.attributes[0], &operands.shape, &operands.at[0], &self.ranks[0],
            self.inputs, count - self.inputs,
        )
        try:
            accepted = run_cores(&cores)
        except MemoryError:
            raise MemoryError(f"{self.name}: no memory for a contiguous copy of one core") from None
        if not accepted:
            raise ValueError(f"{self.name}: the kernel refused these values")
        return 0
