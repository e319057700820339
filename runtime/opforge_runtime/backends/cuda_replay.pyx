"""Plays a tape on PyTorch's tensors without Python between the launches.

Whatever is unusual, a bad index included, it leaves to the general path.
"""

cimport cython
from cpython.object cimport PyObject
from libc.string cimport memcpy

from opforge_runtime.foreign.dlpack cimport COMPLEX, Tensor

from functools import partial

from opforge_runtime.device import checks

cdef enum:
    # As in cuda.py: a buffer is the address of such a boundary, and an offset the rest.
    ALIGNMENT = 256
    # The widest load, to which kernels are specialised.
    VECTOR = 16
    # Places after a call's own tensors: the scratch, the flag, the answer, and then the results.
    SCRATCH = MOST_ARRAYS
    FLAG
    ANSWER
    RESULTS
    # CUDA's limit on a kernel's parameters, in words.
    MOST_PARAMETERS = 512


cdef inline bint note(Outline* outline, long long word) noexcept:
    if outline.length < MOST_WORDS:
        outline.words[outline.length] = word
    outline.length += 1
    return outline.length <= MOST_WORDS


cdef bint trace(Outline* outline, const Exchange* exchange, value) except -1:
    """Adds a value, after its class. Returns False for one that is not cheap to compare."""
    cdef Tensor tensor
    cdef double real
    cdef int axis
    cls = type(value)
    if not note(outline, <size_t><PyObject*>cls):
        return False
    if value is None:
        return True
    if cls is int or cls is bool:
        return -2**62 < value < 2**62 and note(outline, value)
    if cls is float:
        real = value
        return note(outline, (<long long*>&real)[0])
    if cls is str:
        value = (<str>value).encode(errors="replace")
    if isinstance(value, (list, tuple)) or cls is str:
        for item in value:
            if not trace(outline, exchange, item):
                return False
        return note(outline, 0)
    if cls is not tensor_class and cls is not parameter_class or outline.count == MOST_ARRAYS:
        return False
    try:
        exchange.describe(<PyObject*>value, &tensor)
    except (RuntimeError, BufferError):
        return False
    if not tensor.data or value.is_neg() or (tensor.code == COMPLEX and value.is_conj()):
        return False
    outline.tensors[outline.count] = <PyObject*>value
    outline.addresses[outline.count] = <size_t>tensor.data + tensor.byte_offset
    outline.device_type, outline.device_id = tensor.device_type, tensor.device_id
    note(outline, outline.addresses[outline.count] % VECTOR << 16 | tensor.code << 8 | tensor.bits)
    outline.count += 1
    note(outline, <long long>tensor.device_type << 32 | tensor.device_id)
    note(outline, tensor.ndim)
    for axis in range(tensor.ndim):
        note(outline, tensor.shape[axis])
        note(outline, tensor.strides[axis])
    return outline.length <= MOST_WORDS


cdef object tensor_class = None, parameter_class = None, is_transforming = None


cdef bytes outline_of(Outline* outline, const Exchange* exchange, list values):
    """What calls that may share a replay have in common, or None."""
    global tensor_class, parameter_class, is_transforming
    if tensor_class is None:
        import torch
        tensor_class, parameter_class = torch.Tensor, torch.nn.Parameter
        is_transforming = torch._C._are_functorch_transforms_active
    if is_transforming():
        return None
    outline.length = outline.count = 0
    for value in values:
        if not trace(outline, exchange, value):
            return None
    return (<char*>outline.words)[:outline.length * sizeof(long long)]


@cython.final
cdef class Launch:
    cdef size_t kernel
    cdef unsigned groups, room
    cdef int count
    # Each buffer's place, or -1, and the distance into it.
    cdef int places[MOST_ARRAYS]
    cdef long long shifts[MOST_ARRAYS]
    cdef bytes words
    # Whether the call waits for it: the checks are then done, and the answer is there.
    cdef bint awaited


cdef class Replay:
    def __init__(self, device, tape):
        """Raises OverflowError for a tape that is too large."""
        from opforge_runtime.device import tape as steps
        cdef Launch launch, awaited = None
        if tape.given > MOST_ARRAYS:
            raise OverflowError
        torch, self.gpu, self.pack = device.library.api, device.gpu, tape.pack
        self.context, self.group_size = int(self.gpu.context), device.group_size
        (<size_t*>&self.current_context)[0] = self.gpu.address("cuCtxGetCurrent")
        (<size_t*>&self.launch)[0] = self.gpu.address("cuLaunchKernel")
        (<size_t*>&self.record)[0] = self.gpu.address("cuEventRecord")
        (<size_t*>&self.wait)[0] = self.gpu.address("cuEventSynchronize")
        empty = partial(torch.empty, device=device.place)
        self.out_of_memory, self.later_makers, self.later_launches = torch.OutOfMemoryError, [], []
        self.out, self.increment_versions = -1, torch._C._increment_version
        self.makers, self.launches = makers, launches = [], []
        # The place and distance of each array that the tape numbers. All scratch is one tensor.
        arrays, scratch, results = [(k, 0) for k in range(tape.given)], 0, 0
        for step in tape.steps:
            if type(step) is steps.New:
                arrays.append((RESULTS + results, 0))
                results += 1
                make = partial(empty, dtype=getattr(torch, step.dtype.name))
                # PyTorch reads sizes 0.7 us sooner one by one than as a tuple.
                sizes = step.shape or [()]
                makers.append((make, sizes[1:]) if step.counted else partial(make, *sizes))
            elif type(step) is steps.Scratch:
                arrays.append((<int>SCRATCH, scratch))
                scratch += -(-step.nbytes // ALIGNMENT) * ALIGNMENT
            elif type(step) is steps.NewFlag:
                arrays.append((<int>FLAG, 0))
                self.may_defer = not step.waits
            elif type(step) is steps.Ask:
                arrays.append((<int>ANSWER, 0))
            elif type(step) in (steps.Checked, steps.Answered):
                awaited = launches[len(launches) - 1] if launches else None
                if type(step) is steps.Answered:
                    makers, launches = self.later_makers, self.later_launches
            elif type(step) is steps.Out:
                self.out = step.number
                for k, extent in enumerate(step.extents):
                    self.overlaps[k] = step.overlaps[k]
                    self.lows[k], self.highs[k] = extent.start, extent.stop
                if awaited is not None:
                    launches = self.later_launches
            else:
                launches.append(launch := Launch())
                launch.kernel, launch.room = int(step.kernel.function), step.kernel.room
                launch.groups = step.groups
                launch.count, launch.words = len(step.buffers), step.words
                words = 2 * launch.count + len(step.words) // 8
                if launch.count > MOST_ARRAYS or words > MOST_PARAMETERS:
                    raise OverflowError
                for k, buffer in enumerate(step.buffers):
                    place, distance = arrays[buffer[0]] if buffer else (-1, 0)
                    launch.places[k] = place
                    launch.shifts[k] = distance + buffer[1] if buffer else 0
        if results > MOST_ARRAYS:
            raise OverflowError
        self.make_scratch = partial(empty, scratch, dtype=torch.uint8) if scratch else None
        if awaited is not None:
            self.waits = awaited.awaited = True

    cdef object run(self, Outline* outline, const Exchange* exchange):
        """The call's result, or NotImplemented."""
        cdef size_t addresses[RESULTS + MOST_ARRAYS]
        cdef size_t context = 0, event = 0
        cdef void* stream = NULL
        cdef int status
        if self.current_context(&context) or context != self.context:
            return NotImplemented
        if self.may_defer and checks.is_deferring():
            return NotImplemented
        if self.out >= 0 and not self.overlaps_as_recorded(outline):
            return NotImplemented
        exchange.current_stream(outline.device_type, outline.device_id, &stream)
        memcpy(addresses, outline.addresses, outline.count * sizeof(size_t))
        try:
            results = [make() for make in self.makers]
            scratch = self.make_scratch() if self.make_scratch else None
        except self.out_of_memory:
            return NotImplemented
        place_results(addresses, results)
        addresses[<int>SCRATCH] = 0 if scratch is None else scratch.data_ptr()
        if not self.waits:
            self.queue(self.launches, addresses, stream, 0)
            return self.conclude(outline, results, 0)
        flag = self.gpu.take_flag()
        addresses[<int>FLAG], event = flag[0], int(flag[1])
        addresses[<int>ANSWER] = addresses[<int>FLAG] + sizeof(long long)
        cdef volatile long long* words = <long long*>addresses[<int>FLAG]
        words[0] = words[1] = 0
        self.queue(self.launches, addresses, stream, event)
        with nogil:
            status = self.wait(event)
        require(self, "cuEventSynchronize", status)
        cdef long long failed = words[0], answer = words[1]
        self.gpu.spare_flags.append(flag)
        if failed:
            return NotImplemented
        if self.later_makers:
            try:
                results += [make(answer, *rest) for make, rest in self.later_makers]
            except self.out_of_memory:
                return NotImplemented
            place_results(addresses, results)
        self.queue(self.later_launches, addresses, stream, 0)
        return self.conclude(outline, results, answer)

    cdef bint overlaps_as_recorded(self, const Outline* outline) noexcept:
        cdef int k, out = self.out
        cdef long long apart
        for k in range(outline.count):
            apart = outline.addresses[k] - outline.addresses[out]
            if k != out and self.overlaps[k] != (
                apart + self.lows[k] < self.highs[out] and self.lows[out] < apart + self.highs[k]
            ):
                return False
        return True

    cdef object conclude(self, const Outline* outline, list results, long long answer):
        if self.out < 0:
            return self.pack(results, answer)
        out = <object>outline.tensors[self.out]
        self.increment_versions((out,))
        return out

    cdef int queue(
        self, list launches, const size_t* addresses, void* stream, size_t event
    ) except -1:
        """A kernel takes its buffers, and then by value their offsets and its words."""
        cdef size_t values[MOST_PARAMETERS]
        cdef void* parameters[MOST_ARRAYS + 1]
        cdef size_t address
        cdef Launch launch
        cdef int k, status
        for launch in launches:
            for k in range(launch.count):
                address = addresses[launch.places[k]] if launch.places[k] >= 0 else 0
                values[k], parameters[k] = address - address % ALIGNMENT, &values[k]
                values[launch.count + k] = address % ALIGNMENT + launch.shifts[k]
            parameters[launch.count] = &values[launch.count]
            memcpy(&values[2 * launch.count], <char*>launch.words, len(launch.words))
            with nogil:
                status = self.launch(
                    launch.kernel, launch.groups, 1, 1, self.group_size, 1, 1, launch.room,
                    stream, parameters, NULL,
                )
            require(self, "cuLaunchKernel", status)
            if launch.awaited:
                require(self, "cuEventRecord", self.record(event, stream))
        return 0


cdef inline int place_results(size_t* addresses, list results) except -1:
    cdef int k
    for k in range(len(results)):
        addresses[RESULTS + k] = results[k].data_ptr()
    return 0


cdef inline int require(Replay replay, str function, int status) except -1:
    if status:
        replay.gpu.fail(function, status)
    return 0
