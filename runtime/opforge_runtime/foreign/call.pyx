"""A call with arrays that are not NumPy's: on views of them, on a device, or by their library."""

cimport cython
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport uint64_t

from opforge_runtime.backends.cuda_replay cimport Outline, Replay, outline_of
from opforge_runtime.core.driver cimport ABSENT, MAX_PARAMETERS
from opforge_runtime.core.loan cimport Loan, in_numpy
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
    # The slots in which a gradient counts.
    cdef uint64_t watched
    # The first library that was met, and where.
    cdef Library library
    cdef int first
    cdef object sample
    # Whether the library's dispatcher or tracing must see the call, and whether its autograd must.
    cdef bint intercepted, tracked
    # Whether an array may be on a device.
    cdef bint elsewhere
    # An array whose library could not lend it.
    cdef str unlent
    # What the driver gets for the arguments that have been read. A list would cost 40 ns.
    cdef PyObject* values[MAX_PARAMETERS]
    cdef int count

    def __dealloc__(self):
        for slot in range(self.count):
            Py_DECREF(<object>self.values[slot])

    cdef list listed(self):
        return [<object>self.values[slot] for slot in range(self.count)]

    cdef object read(self, int slot, value):
        """What the driver gets for an argument."""
        cdef Py_ssize_t k
        if not self.driver.array_slots >> slot & 1:
            return self.take_number(slot, value) if is_foreign(value) else value
        if self.driver.list_slots >> slot & 1 and isinstance(value, (list, tuple)):
            return [self.take(slot, k, item) for k, item in enumerate(value)]
        # A loan can only be read, and whole.
        if slot == self.driver.out or self.driver.list_slots >> slot & 1:
            return in_numpy(self.take(slot, -1, value))
        return self.take(slot, -1, value)

    cdef object take(self, int slot, Py_ssize_t position, value, int depth=0):
        """What its library lends in place of `value`, if it can."""
        global last_class
        if self.library is not None and type(value) is type(self.sample):
            return self.lend(slot, position, value, depth)
        if PyArray_CheckExact(value) or value is None:
            return value
        if isinstance(value, (list, tuple)) and holds_foreign(value, 0):
            if depth == MAX_DIMS:
                raise ValueError(f"{self.driver.name}: {self.label(slot, -1)} nests too deeply")
            return [in_numpy(self.take(slot, position, item, depth + 1)) for item in value]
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
        self.intercepted |= not self.direct and not library.is_plain(value)
        return self.lend(slot, position, value, depth)

    cdef object lend(self, int slot, Py_ssize_t position, value, int depth):
        view = None
        try:
            if self.driver.views and not (self.intercepted or depth):
                if (view := self.library.lend_layout(value)) is not None:
                    return view
            if not self.intercepted:
                view = self.library.lend(value)
        except (TypeError, ValueError, BufferError) as error:
            kind = DTypeError if isinstance(error, DTypeError) else TypeError
            raise kind(f"{self.driver.name}: {self.label(slot, position)}: {error}") from None
        if self.watched >> slot & 1 and self.library.tracks(value):
            # Paddle's layers in Python crash on a second backward pass, so none is offered.
            if depth or self.library.name != "torch":
                self.refuse_gradient(slot, position)
            self.tracked = True
        if view is not None:
            return view
        self.intercepted |= not self.direct and self.library.is_abstract(value)
        if not self.intercepted:
            self.elsewhere, self.unlent = True, self.label(slot, position)
        return value

    cdef object take_number(self, int slot, value):
        """Unless it is traced, its library has no say in the result, and gets no gradient."""
        cdef Library library = library_of(value)
        if library is None:
            return value
        if library.name == "jax" and not library.is_plain(value):
            return self.take(slot, -1, value)
        if not self.driver.number_slots >> slot & 1:
            return value
        if self.driver.differentiable and library.follows(value):
            self.refuse_gradient(slot, -1)
        try:
            return library.number(value)
        except RuntimeError as error:
            label = f"{self.driver.name}: {self.label(slot, -1)}"
            raise RuntimeError(f"{label} cannot be read as a number: {error}") from None

    cdef int refuse_gradient(self, int slot, Py_ssize_t position) except -1:
        raise TypeError(
            f"{self.driver.name}: {self.label(slot, position)} expects a gradient, which would be "
            "dropped; pass its .detach()"
        )

    cdef str label(self, int slot, Py_ssize_t position):
        return self.driver.names[slot] if position < 0 else f"{self.driver.names[slot]}[{position}]"

    cdef object give(self, result):
        """A result in the library's own arrays."""
        if type(result) is Loan or PyArray_CheckExact(result):
            return self.library.wrap(result, self.sample)
        if type(result) is tuple:
            return tuple([self.library.wrap(array, self.sample) for array in <tuple>result])
        if type(result) is SparseRows:
            return SparseRows(*self.give(result[:2]), result.height)
        return result


cdef object call_foreign(Driver driver, PyObject** arguments, bint direct):
    """A `direct` call comes from a library's dispatcher, which has seen to gradients and modes."""
    cdef Intake intake = Intake.__new__(Intake)
    cdef int slot, count = len(driver.names)
    intake.driver, intake.direct = driver, direct
    intake.watched = driver.float_slots if driver.differentiable and not direct else 0
    for slot in range(count):
        value = intake.read(slot, <object>arguments[slot])
        Py_INCREF(value)
        intake.values[slot], intake.count = <PyObject*>value, slot + 1
    if intake.elsewhere and not (intake.intercepted or intake.tracked):
        result = on_a_device(driver, intake.library, intake.listed())
        if result is not NotImplemented:
            return result
        intake.intercepted = intake.unlent and not direct and intake.library.name == "torch"
        if intake.unlent and not intake.intercepted:
            raise TypeError(
                f"{driver.name}: {intake.unlent} is not a dense array in the host's memory, and no "
                "installed backend takes it"
            )
    cdef bint has_out = driver.out != ABSENT and intake.values[driver.out] != <PyObject*>None
    if intake.intercepted or intake.tracked:
        op = intake.library.op(driver)
        given = [<object>arguments[slot] for slot in range(count)]
        # A transform's function may close over plain tensors, such as a model's parameters.
        if (
            intake.intercepted or intake.elsewhere or has_out or driver.views
            or intake.library.transforms()
        ):
            return op(*given)
    cdef Call call = Call(
        <PyObject*>driver, &intake.values[0], NULL, NULL,
        intake.library is not None and intake.library.exchange and not has_out,
    )
    result = driver.call(&call)
    if intake.library is None:
        return result
    if has_out:
        out = <object>arguments[driver.out]
        if out is not result:
            intake.library.written(out)
        return out
    try:
        if driver.views and <object>arguments[intake.first] is intake.sample and is_view(result):
            return intake.library.reshape(intake.sample, result)
        result = intake.give(result)
    except DTypeError as error:
        raise DTypeError(f"{driver.name}: {error}") from None
    return op.attach(result, given) if intake.tracked else result


cdef inline bint is_view(result) noexcept:
    if type(result) is Loan:
        return (<Loan>result).owner is not None
    return not PyArray_FLAGS(<PyArrayObject*>result) & NPY_ARRAY_OWNDATA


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
    values = [[*map(in_numpy, x)] if type(x) is list else in_numpy(x) for x in values]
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
