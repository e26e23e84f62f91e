"""Takes each image of a stack through a plan of steps while it is in cache."""

cimport numpy as cnp
from libc.math cimport floor
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from fastnn._core.arrays.strided cimport StridedArray, Window, read_floats
from fastnn._core.image.hflip cimport HFlip, plan_hflip
from fastnn._core.image.photometric cimport AHEAD, add_noise, jitter_colour, salt_and_pepper
from fastnn._core.image.pixels cimport (
    CONSTANT, Pixel, RangeCheck, Shape, check_up_to, has_failed, start_check, values_in,
)
from fastnn._core.image.remap cimport Map, remap, take_remap_scratch
from fastnn._core.image.resample cimport (
    BAND, Filter, FilterScratch, gaussian, resample, take_filter_scratch, triangle,
)
from fastnn._core.runtime.arena cimport Arena, take
from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.random cimport fold_in
from fastnn._core.runtime.simd cimport ceil_div, finish_streams, prefetch_bytes, usplat
from fastnn._core.runtime.team cimport Team, launch, next_ticket

import numpy as np

cnp.import_array()

cdef enum:  # in order: index maps; from ZOOM on, filters; from NOISE on, changes in place
    GROUP, MOVE, HFLIP, VFLIP, ZOOM, BLUR, HALVE, NOISE, SALT_AND_PEPPER, COLOUR

KINDS = (
    "group", "move", "hflip", "vflip", "zoom", "blur", "halve", "noise", "salt_and_pepper", "colour"
)
BORDERS = "constant", "reflect", "edge"

cdef enum:
    BYTES_AHEAD = 4096  # of the next image; a shuffled order defeats the hardware's prefetcher
    TICKET_BYTES = 65536
    STREAMED_BYTES = 12 << 20  # a result of this size will not stay in cache beside its source

cdef struct Range:
    double low
    double high

cdef struct Operation:
    int kind
    int border
    double chance
    Range first  # a move's top, the saturation, or the step's one amount
    Range second  # a move's left, or the brightness
    Py_ssize_t members  # of a group: how many of the following steps are skipped with it
    Shape shape
    Shape to

cdef struct Draw:  # a step's amounts for one image
    const Operation* step
    uint64_t key
    double first
    double second

cdef struct Stack:
    const char* data
    Shape shape
    Py_ssize_t strides[4]
    int itemsize
    bint contiguous  # whether each single image is

cdef struct Scratch:  # one thread's
    Draw* draws
    void* first  # two images, which the steps write in turn
    void* second
    Arena kernel  # each kernel gets a copy, and cuts its own arrays from it

cdef struct AugmentJob:
    Stack stack
    const Py_ssize_t* rows
    Py_ssize_t count
    const Operation* steps
    Py_ssize_t n_steps
    HFlip hflip
    uint64_t key
    char* out  # NULL to check only
    Py_ssize_t out_bytes  # of one image
    bint streamed
    bint check
    bint out_of_range


cdef inline void gather(const char* image, const Stack* stack, char* out, int size) noexcept nogil:
    """Copy a strided image, whose values have `size` bytes. As a constant, that inlines memcpy."""
    cdef Py_ssize_t y, x, channel, width = stack.shape.width, channels = stack.shape.channels
    cdef Py_ssize_t step = stack.strides[2]
    cdef const char* row
    for y in range(stack.shape.height):
        row = image + y * stack.strides[1]
        if step == channels * size and stack.strides[3] == size:
            memcpy(out, row, width * step)
        else:
            for channel in range(channels):
                for x in range(width):
                    memcpy(out + (x * channels + channel) * size, row + x * step, size)
                row += stack.strides[3]
        out += width * channels * size


cdef const char* fetch(const Stack* stack, Py_ssize_t row, const Scratch* scratch) noexcept nogil:
    """Return an image as contiguous uint8 or float32: in place, or else in `scratch.first`."""
    cdef const char* image = stack.data + row * stack.strides[0]
    cdef bint convert = stack.itemsize == 2 or stack.itemsize == 8
    cdef char* packed = <char*>(scratch.second if convert else scratch.first)
    cdef Py_ssize_t size = values_in(stack.shape)
    cdef StridedArray values
    if not stack.contiguous:
        if stack.itemsize == 1:
            gather(image, stack, packed, 1)
        elif stack.itemsize == 2:
            gather(image, stack, packed, 2)
        elif stack.itemsize == 4:
            gather(image, stack, packed, 4)
        else:
            gather(image, stack, packed, 8)
        image = packed
    if not convert:
        return image
    values = StridedArray(image, 1, size, 0, stack.itemsize, b"f", stack.itemsize)
    read_floats(&values, Window(NULL, 0, 1, 0, size), <float*>scratch.first, size)
    return <char*>scratch.first


cdef inline double uniform(uint64_t key, int index) noexcept nogil:
    return <long long>(fold_in(key, index) >> 11) * 2.0 ** -53


cdef inline double between(Range limits, double fraction, bint whole) noexcept nogil:
    if whole:
        return limits.low + <long long>(fraction * (limits.high - limits.low + 1))
    return min(limits.low + fraction * (limits.high - limits.low), limits.high)


cdef inline bint changes_size(const Operation* step) noexcept nogil:
    return step.to.height != step.shape.height or step.to.width != step.shape.width


cdef inline bint has_effect(const Draw* d) noexcept nogil:
    if d.step.kind == MOVE:
        return d.first != 0 or d.second != 0 or changes_size(d.step)
    if d.step.kind == ZOOM or d.step.kind == COLOUR:
        return d.first != 1 or d.second != 1
    if d.step.kind == BLUR:
        return gaussian(d.first, 1, 0).reach > 1
    if d.step.kind == NOISE or d.step.kind == SALT_AND_PEPPER:
        return d.first > 0
    return d.step.kind != GROUP


cdef Py_ssize_t draw(const AugmentJob* job, Py_ssize_t row, Draw* draws) noexcept nogil:
    """List the steps that change this image, with their amounts, and return their number."""
    cdef uint64_t image_key = fold_in(job.key, row)
    cdef Py_ssize_t i, count = 0, resume = 0
    cdef const Operation* step
    cdef Draw* d
    for i in range(job.n_steps):
        step, d = job.steps + i, draws + count
        d.step, d.key = step, fold_in(image_key, i)
        if i >= resume and uniform(d.key, 0) < step.chance:
            d.first = between(step.first, uniform(d.key, 1), step.kind == MOVE)
            d.second = between(step.second, uniform(d.key, 2), step.kind == MOVE)
            count += has_effect(d)
            continue
        resume = max(resume, i + 1 + step.members)
        if changes_size(step):  # a skipped crop takes the centre
            d.first = floor(0.5 * (step.shape.height - step.to.height))
            d.second = floor(0.5 * (step.shape.width - step.to.width))
            count += 1
    return count


cdef inline Filter filter_of(const Operation* step, double amount) noexcept nogil:
    if step.kind == ZOOM:
        return triangle(amount, step.border)
    return gaussian(amount, 2 if step.kind == HALVE else 1, step.border)


cdef void take_step(
    const AugmentJob* job, const Draw* d, const Pixel* source, Pixel* out, bint streamed,
    RangeCheck* check, const Pixel* upcoming, Arena arena,
) noexcept nogil:
    cdef const Operation* step = d.step
    cdef Py_ssize_t row_size = step.shape.width * step.shape.channels
    if upcoming == NULL:  # a large image is read ahead of itself
        upcoming = source + (2 * BAND * row_size if step.kind < NOISE else AHEAD)
    cdef Map map = Map(0, 0, step.border, step.kind == VFLIP, NULL, streamed)
    if step.kind < ZOOM:
        if step.kind == MOVE:
            map.top, map.left = <Py_ssize_t>d.first, <Py_ssize_t>d.second
        elif step.kind == HFLIP:
            map.hflip = &job.hflip
        remap(source, step.shape, out, step.to, map, check, arena)
    elif step.kind < NOISE:
        resample(source, step.shape, out, step.to, filter_of(step, d.first), check, upcoming, arena)
    elif step.kind == SALT_AND_PEPPER:
        if source != out:
            remap(source, step.shape, out, step.to, map, check, arena)
        check_up_to(check, check.end)
        salt_and_pepper(out, step.shape, d.first, fold_in(d.key, 3))
    elif step.kind == NOISE:
        add_noise(source, out, values_in(step.shape), d.first, fold_in(d.key, 3), check, upcoming)
    else:
        jitter_colour(source, out, step.shape, d.first, d.second, check, upcoming)
    check_up_to(check, check.end)  # whatever the step did not read


cdef void perform(
    const AugmentJob* job, Py_ssize_t place, Py_ssize_t row, const Pixel* image, RangeCheck* check,
    const Pixel* upcoming, const Scratch* scratch,
) noexcept nogil:
    cdef Pixel* out = <Pixel*>(job.out + place * job.out_bytes)
    cdef Draw* draws = scratch.draws
    cdef Pixel* first = <Pixel*>scratch.first
    cdef Pixel* second = <Pixel*>scratch.second
    cdef Py_ssize_t i, last_move = 0, count = draw(job, row, draws)
    cdef Map same = Map(0, 0, CONSTANT, False, NULL, job.streamed)
    cdef Pixel* target
    cdef bint streamed
    if count == 0:
        remap(image, job.stack.shape, out, job.stack.shape, same, check, scratch.kernel)
    for i in range(count):
        if draws[i].step.kind < NOISE:
            last_move = i
    for i in range(count):
        if i >= last_move:
            target = out
        elif draws[i].step.kind >= NOISE:  # in place, once the image is in scratch
            target = second if image == second else first
        else:
            target = second if image == first else first
        streamed = job.streamed and i == count - 1
        take_step(job, draws + i, image, target, streamed, check, upcoming, scratch.kernel)
        image = target


cdef void work(void* shared, Team* team) noexcept nogil:
    cdef AugmentJob* job = <AugmentJob*>shared
    cdef const Stack* stack = &job.stack
    cdef Arena arena = Arena(team.scratch, 0)
    cdef Scratch scratch = take_scratch(job, &arena)
    cdef Py_ssize_t size = values_in(stack.shape), size_bytes = size * stack.itemsize
    cdef Py_ssize_t batch = ceil_div(TICKET_BYTES, size_bytes), i, row
    cdef Py_ssize_t start = next_ticket(team) * batch
    cdef RangeCheck check = RangeCheck(NULL, NULL, usplat(0))
    cdef const char* image
    cdef const char* upcoming = NULL
    while start < job.count and not has_failed(&check):
        for i in range(start, min(start + batch, job.count)):
            row = job.rows[i] if job.rows else i
            if job.rows and stack.contiguous and i + 2 < job.count:
                image = stack.data + job.rows[i + 2] * stack.strides[0]
                prefetch_bytes(image, min(size_bytes + 63, <Py_ssize_t>BYTES_AHEAD))
            image = fetch(stack, row, &scratch)
            if job.check:
                start_check(&check, <const float*>image, size)
            if batch > 1 and i + 1 < job.count:  # small images: slow steps prefetch the next one
                upcoming = stack.data + (job.rows[i + 1] if job.rows else i + 1) * stack.strides[0]
            if job.out and stack.itemsize == 1:
                perform(job, i, row, <uint8_t*>image, &check, <uint8_t*>upcoming, &scratch)
            elif job.out:
                perform(job, i, row, <float*>image, &check, <float*>upcoming, &scratch)
            check_up_to(&check, check.end)
        start = next_ticket(team) * batch
    finish_streams()
    if has_failed(&check):
        job.out_of_range = True


cdef Shape checked_shape(height, width, channels) except *:
    if min(height, width, channels) < 1 or height * width * channels >= 2**31:
        raise ValueError(
            f"An image must have from 1 to 2**31 - 1 values, got {height} x {width} x {channels}."
        )
    return Shape(height, width, channels)


cdef void open_job(AugmentJob* job, cnp.ndarray images, bint check) except *:
    cdef Stack* stack = &job.stack
    cdef int axis, typenum = cnp.PyArray_TYPE(images)
    if not (
        3 <= images.ndim <= 4
        and typenum in (cnp.NPY_UINT8, cnp.NPY_FLOAT16, cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)
        and cnp.PyArray_ISBEHAVED_RO(images)
    ):
        raise ValueError("Expected a stack of images, of aligned native uint8 or floats.")
    stack.data, stack.itemsize = images.data, cnp.PyArray_ITEMSIZE(images)
    stack.shape = checked_shape(
        images.shape[1], images.shape[2], images.shape[3] if images.ndim == 4 else 1
    )
    cdef Py_ssize_t packed = stack.itemsize
    stack.strides[0], stack.strides[3], stack.contiguous = images.strides[0], packed, True
    for axis in range(images.ndim - 1, 0, -1):
        stack.strides[axis] = images.strides[axis] if images.shape[axis] > 1 else packed
        stack.contiguous &= stack.strides[axis] == packed
        packed *= images.shape[axis]
    job.rows, job.count, job.n_steps, job.out = NULL, images.shape[0], 0, NULL
    job.check, job.out_of_range = check and stack.itemsize > 1, False


cdef Range range_of(amount) except *:
    ends = amount if isinstance(amount, tuple) else np.ravel(amount).tolist()  # one number or two
    return Range(ends[0], ends[len(ends) - 1])


cdef Operation read_step(entry, Shape shape) except *:
    cdef Operation step
    step.kind, step.border = KINDS.index(entry.kind), BORDERS.index(entry.border)
    step.chance, step.members = entry.p, entry.members
    step.first, step.second = range_of(entry.first), range_of(entry.second)
    step.shape, step.to = shape, checked_shape(entry.shape[0], entry.shape[1], shape.channels)
    cdef double lowest = -2.0 ** 40 if step.kind == MOVE else 1e-6 if step.kind == ZOOM else 0
    cdef double highest = (
        2.0 ** 40 if step.kind == MOVE else 1 if step.kind == SALT_AND_PEPPER else 1e6
    )
    if not (
        lowest <= step.first.low <= step.first.high <= highest
        and lowest <= step.second.low <= step.second.high <= highest
        and (step.kind == MOVE or step.kind == HALVE or not changes_size(&step))
        and (step.kind != HALVE or step.chance == 1 == step.first.low)
    ):
        raise ValueError(f"Impossible step: {entry}.")
    return step


cdef Scratch take_scratch(const AugmentJob* job, Arena* arena) noexcept nogil:
    """One thread's room for any step's images, and for the kernel that needs the most."""
    cdef Py_ssize_t i, image_bytes = values_in(job.stack.shape) * max(job.stack.itemsize, 4)
    cdef Arena kernel = Arena(NULL, 0)
    cdef FilterScratch unused
    cdef const Operation* step
    cdef Scratch scratch
    take_remap_scratch(&kernel, job.stack.shape)
    cdef Py_ssize_t kernel_bytes = kernel.used
    for i in range(job.n_steps):
        step, kernel.used = job.steps + i, 0
        if ZOOM <= step.kind < NOISE:
            widest = filter_of(step, step.first.low if step.kind == ZOOM else step.first.high)
            take_filter_scratch(&kernel, &unused, widest, step.shape, step.to)
        else:
            take_remap_scratch(&kernel, step.to)
        kernel_bytes = max(kernel_bytes, kernel.used)
        image_bytes = max(image_bytes, 4 * values_in(step.to))
    scratch.draws = <Draw*>take(arena, job.n_steps * sizeof(Draw))
    scratch.first, scratch.second = take(arena, image_bytes), take(arena, image_bytes)
    scratch.kernel = Arena(<char*>take(arena, kernel_bytes), 0)
    return scratch


cdef bint run_job(AugmentJob* job) except -1:
    """Return whether all checked values were in range."""
    cdef double values = <double>job.count * values_in(job.stack.shape)
    cdef Arena needed = Arena(NULL, 0)
    take_scratch(job, &needed)
    launch(work, job, values * (job.n_steps + 1) * 1e-4 if job.count > 1 else 0, needed.used)
    return not job.out_of_range


def in_range(cnp.ndarray images not None):
    """Whether a stack is uint8, or all in [0, 1]."""
    cdef AugmentJob job
    open_job(&job, images, True)
    return not job.check or run_job(&job)


def apply(cnp.ndarray images not None, list plan not None, uint64_t key, rows, bint check):
    """Return `images[rows]` after the plan, or None if `check` finds a value outside [0, 1]."""
    cdef AugmentJob job
    cdef Py_ssize_t i
    open_job(&job, images, check)
    if rows is not None:
        job.count = len(rows)
        job.rows = <Py_ssize_t*>checked_data(rows, cnp.NPY_INTP, job.count, "rows")
        for i in range(job.count):
            if not 0 <= job.rows[i] < images.shape[0]:
                raise ValueError(f"Row {job.rows[i]} is not among {images.shape[0]} images.")

    cdef bint floats = job.stack.itemsize > 1
    cdef int typenum = cnp.NPY_FLOAT32 if floats else cnp.NPY_UINT8
    cdef Shape shape = job.stack.shape
    cdef cnp.ndarray step_memory = np.empty(len(plan) * sizeof(Operation), np.uint8)
    cdef Operation* steps = <Operation*>step_memory.data
    job.steps, job.n_steps, job.key = steps, len(plan), key
    for i in range(job.n_steps):
        steps[i] = read_step(plan[i], shape)
        shape = steps[i].to
    job.out_bytes = values_in(shape) * (4 if floats else 1)
    plan_hflip(&job.hflip, shape.channels, floats)

    sizes = job.count, shape.height, shape.width, shape.channels
    job.streamed = job.out_bytes >= 2048 and job.count > STREAMED_BYTES // job.out_bytes
    cdef cnp.ndarray out = aligned_empty(sizes[:images.ndim], typenum)
    job.out = out.data
    return out if run_job(&job) else None
