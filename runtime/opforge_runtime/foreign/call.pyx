"""A call with arrays that are not NumPy's: on views of them, on a device, or through PyTorch."""

cimport cython
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport uint64_t

from opforge_runtime.backends.cuda_replay cimport Outline, Replay, outline_of
from opforge_runtime.core.driver cimport ABSENT
from opforge_runtime.core.ndarray cimport *
from opforge_runtime.core.sizes cimport Call
from opforge_runtime.core.view cimport MAX_DIMS
from opforge_runtime.foreign.libraries cimport Library, library_of

import numpy as np

from opforge_runtime.errors import DTypeError
from opforge_runtime.results import SparseRows

import_numpy()

cdef object NUMPY_SCALAR = np.generic
# The class of the last array that a library lent.
cdef object last_class = None


cdef inline bint is_foreign(value) noexcept:
    if PyArray_CheckExact(value) or value is None or type(value) is float or type(value) is int:
        return False
    if type(value) is last_class:
        return True
    return not (
        isinstance(value, (int, float, list, tuple, complex)) or PyArray_Check(value)
        or PyObject_TypeCheck(value, <PyTypeObject*>NUMPY_SCALAR)
    )


cdef bint holds_foreign(value, int depth) noexcept:
    """Whether a list has such an array at any depth. One that is too deep ends the search too."""
    if not isinstance(value, (list, tuple)):
        return is_foreign(value)
    if depth == MAX_DIMS:
        return True
    for item in value:
        if type(item) is not int and type(item) is not float and holds_foreign(item, depth + 1):
            return True
    return False


cdef bint has_foreign(Driver driver, PyObject** arguments) noexcept:
    cdef int slot = 0
    cdef uint64_t slots = driver.array_slots | driver.number_slots
    while slots >> slot:
        value = <object>arguments[slot]
        if not PyArray_CheckExact(value) and slots >> slot & 1:
            if holds_foreign(value, 0):
                return True
        slot += 1
    return False


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Intake:
    """What a call's arrays have shown so far."""

    cdef Driver driver
    cdef bint direct
    # The first library that was met, and where.
    cdef Library library
    cdef int first
    cdef object sample
    # Whether PyTorch's dispatcher must see the call, and whether its autograd must.
    cdef bint intercepted, tracked
    # Whether an array may be on a device.
    cdef bint elsewhere
    # An array whose library could not lend it.
    cdef str unlent

    cdef object take(self, int slot, Py_ssize_t position, value, int depth=0):
        """A view in place of `value`, if its library can lend one."""
        global last_class
        if PyArray_CheckExact(value) or value is None:
            return value
        if isinstance(value, (list, tuple)) and holds_foreign(value, 0):
            if depth == MAX_DIMS:
                raise ValueError(f"{self.driver.name}: {self.label(slot, -1)} nests too deeply")
            return [self.take(slot, position, item, depth + 1) for item in value]
        cdef Library library = library_of(value)
        if library is None:
            self.elsewhere |= is_foreign(value)
            return value
        last_class = type(value)
        if self.library is None:
            self.library, self.first, self.sample = library, slot, value
            self.intercepted = not self.direct and library.intercepts()
        elif library is not self.library:
            raise ValueError(
                f"{self.driver.name}: {self.driver.names[self.first]} has an array of "
                f"{self.library.name} and {self.label(slot, position)} is one of {library.name}, "
                "but only NumPy's may be mixed in"
            )
        if not self.direct:
            self.intercepted |= not library.is_plain(value)
            if self.driver.differentiable and library.tracks(value) and self.form(slot) != "like":
                if depth or library.name != "torch":
                    self.refuse_gradient(slot, position)
                self.tracked = True
        if self.intercepted:
            return value
        try:
            view = library.borrow(value)
        except (TypeError, ValueError, BufferError) as error:
            kind = DTypeError if isinstance(error, DTypeError) else TypeError
            raise kind(f"{self.driver.name}: {self.label(slot, position)}: {error}") from None
        if view is not None:
            return view
        self.elsewhere, self.unlent = True, self.label(slot, position)
        return value

    cdef object take_number(self, int slot, value):
        """Its library has no say in the result's kind, and gets no gradient."""
        cdef Library library = library_of(value) if is_foreign(value) else None
        if library is None:
            return value
        if self.driver.differentiable and library.follows(value):
            self.refuse_gradient(slot, -1)
        return library.number(value)

    cdef int refuse_gradient(self, int slot, Py_ssize_t position) except -1:
        raise TypeError(
            f"{self.driver.name}: {self.label(slot, position)} expects a gradient, which would be "
            "dropped; pass its .detach()"
        )

    cdef str form(self, int slot):
        return self.driver.info.parameters[slot].form

    cdef str label(self, int slot, Py_ssize_t position):
        return self.driver.names[slot] if position < 0 else f"{self.driver.names[slot]}[{position}]"

    cdef object give(self, result):
        """A result in the library's own arrays."""
        if PyArray_CheckExact(result):
            return self.library.wrap(result, self.sample)
        if type(result) is tuple:
            return tuple([self.library.wrap(array, self.sample) for array in <tuple>result])
        if type(result) is SparseRows:
            return SparseRows(*self.give(result[:2]), result.height)
        return result


cdef object call_foreign(Driver driver, PyObject** arguments, bint direct):
    """A `direct` call comes from PyTorch's dispatcher, which has seen to gradients and modes."""
    cdef Intake intake = Intake.__new__(Intake)
    cdef int slot
    intake.driver, intake.direct = driver, direct
    cdef list values = [<object>arguments[slot] for slot in range(len(driver.names))]
    for slot in range(len(values)):
        value = values[slot]
        if driver.number_slots >> slot & 1:
            values[slot] = intake.take_number(slot, value)
        elif driver.list_slots >> slot & 1 and isinstance(value, (list, tuple)):
            values[slot] = [intake.take(slot, k, item) for k, item in enumerate(value)]
        elif driver.array_slots >> slot & 1:
            values[slot] = intake.take(slot, -1, value)
    if intake.elsewhere and not (intake.intercepted or intake.tracked):
        result = on_a_device(driver, intake.library, values)
        if result is not NotImplemented:
            return result
        intake.intercepted = intake.unlent and not direct and intake.library.name == "torch"
        if intake.unlent and not intake.intercepted:
            raise TypeError(
                f"{driver.name}: {intake.unlent} is not a dense array in the host's memory, and no "
                "installed backend takes it"
            )
    if intake.intercepted or intake.tracked:
        return driver.suite.torch_ops[driver.name].run(
            [<object>arguments[slot] for slot in range(len(values))],
            intake.intercepted or intake.elsewhere,
        )
    cdef Call call = Call(<PyObject*>driver, PySequence_Fast_ITEMS(values), NULL, NULL)
    result = driver.call(&call)
    if intake.library is None:
        return result
    if driver.out != ABSENT and values[driver.out] is not None:
        out = <object>arguments[driver.out]
        if out is not result:
            intake.library.written(out)
        return out
    try:
        if (
            driver.views and <object>arguments[intake.first] is intake.sample
            and not PyArray_FLAGS(<PyArrayObject*>result) & NPY_ARRAY_OWNDATA
        ):
            return intake.library.reshape(intake.sample, result)
        return intake.give(result)
    except DTypeError as error:
        raise DTypeError(f"{driver.name}: {error}") from None


cdef enum:
    MOST_REPLAYS = 4096

# By driver and outline.
cdef dict replays = {}


cdef object on_a_device(Driver driver, Library library, list values):
    """The result, or NotImplemented if no backend takes any of the arrays."""
    cdef Outline outline
    key = None
    if library is not None and library.exchange != NULL and library.name == "torch":
        key = driver, outline_of(&outline, library.exchange, values)
        if (replay := replays.get(key)) is not None:
            result = (<Replay>replay).run(&outline, library.exchange)
            if result is not NotImplemented:
                return result
    from opforge_runtime.device.dispatch import dispatch
    result, replay = dispatch(driver.suite, driver.info, values)
    if replay is not None and key is not None and key[1] is not None:
        if len(replays) == MOST_REPLAYS:
            replays.clear()
        replays[key] = replay
    return result


def call_directly(Driver driver, tuple arguments):
    """Runs the kernel, with one argument for each parameter."""
    if len(arguments) != len(driver.names):
        raise TypeError(f"{driver.name} takes {len(driver.names)} arguments, not {len(arguments)}")
    return call_foreign(driver, PySequence_Fast_ITEMS(arguments), True)
