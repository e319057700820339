"""The arguments of an elementwise op: which kernel their dtypes choose, and Python numbers."""

from cpython.float cimport PyFloat_AsDouble, PyFloat_CheckExact
from cpython.long cimport PyLong_CheckExact
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport uint64_t

from opforge_runtime.core.driver cimport argument
from opforge_runtime.core.dtypes cimport *
from opforge_runtime.core.sizes cimport shape_of
from opforge_runtime.core.view cimport start_view

import numpy as np

from opforge_runtime.errors import DTypeError, ScalarRangeError
from opforge_runtime.scalars import is_number, wide_words


cdef inline int number_kind(value) noexcept:
    if PyFloat_CheckExact(value):
        return FLOATING
    if PyLong_CheckExact(value):
        return SIGNED
    return BOOL if type(value) is bool else COMPLEX if type(value) is complex else -1


cdef inline int rank(int kind) noexcept:
    return SIGNED if kind == UNSIGNED else kind


cdef class Elementwise(Driver):
    def __init__(self, suite, info, *place):
        super().__init__(suite, info, *place)
        self.align = self.slot("align")
        self.differentiable = any([
            self.dtypes.named(name).kind >= FLOATING
            for kernel in info.kernels.values() for name in kernel.outputs
        ])
        self.promotes, self.exact = "promote" in info.options, "exact" in info.options
        names = list(self.table)
        for slot, parameter in enumerate(info.parameters):
            if parameter.variable:
                self.slots[self.inputs] = slot
                position = names.index(parameter.variable)
                self.variable_of[self.inputs] = ~position if parameter.derived else position
                self.inputs += 1
            elif slot not in (self.align, self.out):
                self.attribute_slots[self.attribute_count] = slot
                self.attribute_kinds[self.attribute_count] = (
                    {"float": FLOATING, "int": SIGNED, "bool": BOOL}[parameter.form]
                )
                self.attribute_count += 1
        self.load_cells(info, names)

    def __dealloc__(self):
        PyMem_Free(self.cells)

    cdef int load_cells(self, info, list names) except -1:
        cdef int v, cells = 1
        cdef Cell* cell
        self.variable_count = len(names)
        for v in range(self.variable_count):
            domain = dict.fromkeys([binding[v] for binding in info.kernels])
            self.variables[v].dtypes = self.dtypes.mask(self.table[names[v]])
            for position, name in enumerate(domain):
                self.variables[v].offsets[self.dtypes.named(name).code] = position * cells
            cells *= len(domain)
        self.cells = <Cell*>PyMem_Calloc(cells, sizeof(Cell))
        if not self.cells:
            raise MemoryError
        for binding, kernel in info.kernels.items():
            cell = self.cells
            for v in range(self.variable_count):
                cell += self.variables[v].offsets[self.dtypes.named(binding[v]).code]
            cell.loop = <MapLoop><size_t>self.suite.loops[kernel.loop]
            for position, name in enumerate(kernel.summands):
                cell.summands[position] = <MapLoop><size_t>self.suite.loops[name]
            for position, name in enumerate(kernel.inputs + kernel.outputs):
                cell.dtypes[position] = self.dtypes.named(name)
        return 0

    cdef object read_inputs(self, Call* call, Operands* operands):
        """Describes the arrays among the inputs. The caller keeps the result while it uses them."""
        cdef int k
        cdef object keep = None
        for k in range(self.inputs):
            value = argument(call, self.slots[k])
            operands.kinds[k] = number_kind(value)
            if operands.kinds[k] < 0:
                array = self.array(call, self.slots[k], &operands.at[k].view)
                if array is not value:
                    keep = array, keep
        return keep

    cdef const Cell* find_cell(self, Call* call, Operands* operands) except NULL:
        """Chooses the kernel, and turns Python numbers into its dtypes."""
        cdef const Cell* cell = self.cells
        cdef Operand* operand
        cdef int v, k
        for v in range(self.variable_count):
            cell += self.variables[v].offsets[self.choose(call, operands, v).code]
        for k in range(self.inputs):
            operand = &operands.at[k]
            operand.dtype = cell.dtypes[k]
            if operands.kinds[k] >= 0:
                self.store_scalar(call, operands, k)
            elif self.variable_of[k] < 0 and operand.view.dtype != operand.dtype:
                raise DTypeError(
                    f"{self.name}: {self.names[self.slots[k]]} has dtype "
                    f"{describe(operand.view.dtype)}, but must have dtype "
                    f"{describe(operand.dtype)} to go with the other arguments; "
                    f"their supported dtypes: {self.supported()}"
                )
        return cell

    cdef const DType* choose(self, Call* call, const Operands* operands, int v) except NULL:
        """The dtype that a variable stands for."""
        cdef const DType* chosen = NULL
        cdef const DType* dtype
        cdef uint32_t common = ~0U, allowed = self.variables[v].dtypes
        cdef int k, first = -1, number = -1
        cdef bint integers = True
        for k in range(self.inputs):
            if self.variable_of[k] != v:
                continue
            first = k if first < 0 else first
            if operands.kinds[k] >= 0:
                number = max(number, operands.kinds[k])
                continue
            dtype = operands.at[k].view.dtype
            common &= dtype.promotes_to
            integers &= dtype.kind < FLOATING
            if chosen and chosen != dtype and not self.promotes:
                self.refuse(self.array_dtypes(operands, v))
            chosen = dtype if chosen == NULL or chosen == dtype else self.dtypes.first(common)
        if self.exact and integers and number < FLOATING:
            if allowed & self.dtypes.integers:
                return self.exact_integer(call, operands, v, common)
        if not chosen:
            chosen = self.implied(operands, v)
        if number >= 0 and (not chosen or (self.promotes and number > rank(chosen.kind))):
            chosen = self.with_number(chosen, number)
        if not allowed & bit(chosen):
            label = self.names[self.slots[first]]
            if not self.array_dtypes(operands, v):
                label += " as a Python number"
            elif self.inputs > 1:
                label += " with the other arguments"
            self.refuse({label: describe(chosen)})
        return chosen

    cdef const DType* implied(self, const Operands* operands, int v) noexcept:
        """For a variable that has only Python numbers: the dtype that leaves no choice, or NULL."""
        cdef uint32_t allowed = self.variables[v].dtypes
        cdef const DType* dtype
        cdef int k
        for k in range(self.inputs):
            if self.variable_of[k] != ~v or operands.kinds[k] >= 0:
                continue
            dtype = operands.at[k].view.dtype
            if allowed & bit(dtype.part):
                return dtype.part
            if dtype.kind == FLOATING and allowed & bit(self.with_number(dtype, COMPLEX)):
                return self.with_number(dtype, COMPLEX)
        return self.dtypes.first(0 if allowed & (allowed - 1) else allowed)

    cdef const DType* with_number(self, const DType* dtype, int number) noexcept:
        """NumPy's promotion of a dtype, or of none, with a Python number of a higher kind."""
        if number == COMPLEX and dtype and dtype.kind == FLOATING:
            return self.dtypes.first(dtype.promotes_to & self.dtypes.complexes)
        if number == COMPLEX:
            return self.dtypes.complex128
        if number == FLOATING:
            return self.dtypes.float64
        return self.dtypes.bool if number == BOOL else self.dtypes.int64

    cdef const DType* exact_integer(
        self, Call* call, const Operands* operands, int v, uint32_t common
    ) except NULL:
        """The first dtype with a kernel that holds all of a variable's integers, by value."""
        cdef const DType* dtype
        cdef int k
        common &= self.variables[v].dtypes & self.dtypes.integers
        while common:
            dtype = self.dtypes.first(common)
            for k in range(self.inputs):
                if self.variable_of[k] == v and operands.kinds[k] >= 0:
                    if not holds_integer(dtype, argument(call, self.slots[k])):
                        break
            else:
                return dtype
            common &= ~bit(dtype)
        return self.dtypes.wide

    cdef dict array_dtypes(self, const Operands* operands, int v):
        return {
            self.names[self.slots[k]]: describe(operands.at[k].view.dtype)
            for k in range(self.inputs)
            if self.variable_of[k] == v and operands.kinds[k] < 0
        }

    cdef int store_scalar(self, Call* call, Operands* operands, int k) except -1:
        cdef const DType* dtype = operands.at[k].dtype
        cdef int slot = self.slots[k]
        cdef int64_t* item = operands.items[k]
        start_view(&operands.at[k].view, dtype, item)
        # Exact promotion has looked at the value, and may have found that bool holds it.
        if operands.kinds[k] > max(rank(dtype.kind), rank(SIGNED if self.exact else BOOL)):
            raise DTypeError(
                f"{self.name}: {self.show(call, slot)}, which cannot take the dtype "
                f"{describe(dtype)}"
            )
        if dtype == self.dtypes.wide:
            others = [
                argument(call, self.slots[j])
                for j in range(self.inputs)
                if operands.kinds[j] == SIGNED
            ]
            high, low = wide_words(argument(call, slot), others)
            item[0], item[1] = high, <uint64_t>low
            return 0
        try:
            return store_number(dtype, argument(call, slot), <char*>item)
        except OverflowError:
            raise ScalarRangeError(
                f"{self.name}: {self.show(call, slot)}, which does not fit {describe(dtype)}"
            ) from None

    cdef int write_plan(self, Call* call, const Operands* operands) except -1:
        cdef int k
        names = list(self.dtypes.codes)
        chosen = {self.variable_of[k]: names[operands.at[k].dtype.code] for k in range(self.inputs)}
        (<dict>call.plan).update(
            binding=tuple([chosen[k] for k in range(self.variable_count)]),
            shape=shape_of(call, &operands.shape),
            first_axes=[operands.at[k].first_axis for k in range(self.inputs)],
            scalars=[
                (<char*>operands.items[k])[:operands.at[k].dtype.size]
                if operands.kinds[k] >= 0 else None
                for k in range(self.inputs)
            ],
            attributes=[
                <object>operands.attributes[k].real if self.attribute_kinds[k] == FLOATING
                else <object>operands.attributes[k].integer
                for k in range(self.attribute_count)
            ],
        )
        return 0

    cdef int read_attributes(self, Call* call, Attribute* attributes) except -1:
        cdef int k, slot
        for k in range(self.attribute_count):
            slot = self.attribute_slots[k]
            value = argument(call, slot)
            try:
                if self.attribute_kinds[k] == SIGNED:
                    attributes[k].integer = self.whole_number(slot, value)
                elif self.attribute_kinds[k] == BOOL:
                    scalar = value[()] if type(value) is np.ndarray else value
                    if not isinstance(scalar, (bool, np.bool_)):
                        raise TypeError(f"{self.name}: {self.show(call, slot)}, but must be a bool")
                    attributes[k].integer = bool(value)
                elif PyFloat_CheckExact(value) or is_number(value, np.longdouble):
                    attributes[k].real = PyFloat_AsDouble(value)
                else:
                    raise TypeError(
                        f"{self.name}: {self.show(call, slot)}, but must be a real number"
                    )
            except OverflowError:
                raise ScalarRangeError(
                    f"{self.name}: {self.show(call, slot)}, which does not fit "
                    f"{'int64' if self.attribute_kinds[k] == SIGNED else 'float64'}"
                ) from None
        return 0
