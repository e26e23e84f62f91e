"""Takes each image of a stack through a plan of steps while it is in cache."""

cimport numpy as cnp
from libc.math cimport floor
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastnn._core.arrays.strided cimport StridedArray, Window, read_floats
from fastnn._core.image.hflip cimport HFlip, plan_hflip
from fastnn._core.image.photometric cimport AHEAD, add_noise, jitter_colour, salt_and_pepper
from fastnn._core.image.pixels cimport (
    CONSTANT, Pixel, RangeCheck, Shape, check_up_to, has_failed, start_check,
    values_in,
)
from fastnn._core.image.remap cimport Map, remap, remap_bytes
from fastnn._core.image.resample cimport (
    BAND, Filter, FilterScratch, gaussian, place_workspace, resample, triangle,
)
from fastnn._core.runtime.buffers cimport aligned_empty, checked_data
from fastnn._core.runtime.random cimport fold_in
from fastnn._core.runtime.simd cimport ceil_div, finish_streams, prefetch_bytes, round_up, usplat
from fastnn._core.runtime.team cimport Team, next_ticket, run, team_size

cnp.import_array()

cdef enum:  # index maps, then from ZOOM on filters, then from NOISE on changes in place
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
    Py_ssize_t members  # of a group: the steps after it that it skips with itself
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
    bint contiguous  # each image by itself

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
    char* scratch
    Py_ssize_t draw_bytes  # the parts of each member's scratch
    Py_ssize_t image_bytes  # twice
    Py_ssize_t kernel_bytes

ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef void gather(const Word* image, const Stack* stack, Word* out) noexcept nogil:
    cdef Py_ssize_t y, x, channel, width = stack.shape.width, channels = stack.shape.channels
    cdef Py_ssize_t step = stack.strides[2]
    cdef const char* row
    for y in range(stack.shape.height):
        row = <const char*>image + y * stack.strides[1]
        if step == channels * stack.itemsize and stack.strides[3] == stack.itemsize:
            memcpy(out, row, width * step)
        else:
            for channel in range(channels):
                for x in range(width):
                    out[x * channels + channel] = (<const Word*>(row + x * step))[0]
                row += stack.strides[3]
        out += width * channels


cdef const char* fetch(
    const Stack* stack, Py_ssize_t row, char* first, char* second
) noexcept nogil:
    """An image as contiguous uint8 or float32: where it is, or else in `first`."""
    cdef const char* image = stack.data + row * stack.strides[0]
    cdef bint convert = stack.itemsize == 2 or stack.itemsize == 8
    cdef char* packed = second if convert else first
    cdef Py_ssize_t size = values_in(stack.shape)
    cdef StridedArray values
    if not stack.contiguous:
        if stack.itemsize == 1:
            gather(<const uint8_t*>image, stack, <uint8_t*>packed)
        elif stack.itemsize == 2:
            gather(<const uint16_t*>image, stack, <uint16_t*>packed)
        elif stack.itemsize == 4:
            gather(<const uint32_t*>image, stack, <uint32_t*>packed)
        else:
            gather(<const uint64_t*>image, stack, <uint64_t*>packed)
        image = packed
    if not convert:
        return image
    values = StridedArray(image, 1, size, 0, stack.itemsize, b"f", stack.itemsize)
    read_floats(&values, Window(NULL, 0, 1, 0, size), <float*>first, size)
    return first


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


cdef void map_image(
    const Pixel* source, Shape shape, Pixel* out, Shape to, Map map, RangeCheck* check, char* memory
) noexcept nogil:
    remap(source, shape, out, to, map, check, memory)


cdef void filter_image(
    const Draw* d, const Pixel* source, Pixel* out, RangeCheck* check, const Pixel* upcoming,
    char* memory,
) noexcept nogil:
    cdef Filter kernel = filter_of(d.step, d.first)
    resample(source, d.step.shape, out, d.step.to, kernel, check, upcoming, memory)


cdef void take_step(
    const AugmentJob* job, const Draw* d, const Pixel* source, Pixel* out, bint streamed,
    RangeCheck* check, const Pixel* upcoming, char* memory,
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
        map_image(source, step.shape, out, step.to, map, check, memory)
    elif step.kind < NOISE:
        filter_image(d, source, out, check, upcoming, memory)
    elif step.kind == SALT_AND_PEPPER:
        if source != out:
            map_image(source, step.shape, out, step.to, map, check, memory)
        check_up_to(check, check.end)
        salt_and_pepper(out, step.shape, d.first, fold_in(d.key, 3))
    elif step.kind == NOISE:
        add_noise(source, out, values_in(step.shape), d.first, fold_in(d.key, 3), check, upcoming)
    else:
        jitter_colour(source, out, step.shape, d.first, d.second, check, upcoming)
    check_up_to(check, check.end)  # whatever the step did not read


cdef void perform(
    const AugmentJob* job, Py_ssize_t place, Py_ssize_t row, const Pixel* image, RangeCheck* check,
    const Pixel* upcoming, char* scratch,
) noexcept nogil:
    cdef Pixel* out = <Pixel*>(job.out + place * job.out_bytes)
    cdef Draw* draws = <Draw*>scratch
    cdef Pixel* first = <Pixel*>(scratch + job.draw_bytes)
    cdef Pixel* second = <Pixel*>(<char*>first + job.image_bytes)
    cdef char* memory = <char*>second + job.image_bytes
    cdef Py_ssize_t i, last_move = 0, count = draw(job, row, draws)
    cdef Map same = Map(0, 0, CONSTANT, False, NULL, job.streamed)
    cdef Pixel* target
    cdef bint streamed
    if count == 0:
        map_image(image, job.stack.shape, out, job.stack.shape, same, check, memory)
    for i in range(count):
        if draws[i].step.kind < NOISE:
            last_move = i
    for i in range(count):
        if i >= last_move:
            target = out
        elif draws[i].step.kind >= NOISE:  # in place, once the image is ours
            target = second if image == second else first
        else:
            target = second if image == first else first
        streamed = job.streamed and i == count - 1
        take_step(job, draws + i, image, target, streamed, check, upcoming, memory)
        image = target


cdef inline Py_ssize_t scratch_bytes(const AugmentJob* job) noexcept nogil:
    return job.draw_bytes + 2 * job.image_bytes + job.kernel_bytes


cdef void work(void* shared, Team* team) noexcept nogil:
    cdef AugmentJob* job = <AugmentJob*>shared
    cdef const Stack* stack = &job.stack
    cdef char* scratch = job.scratch + team.rank * scratch_bytes(job)
    cdef char* first = scratch + job.draw_bytes
    cdef Py_ssize_t size = values_in(stack.shape), size_bytes = size * stack.itemsize
    cdef Py_ssize_t batch = ceil_div(TICKET_BYTES, size_bytes), i, row
    cdef Py_ssize_t start = next_ticket(team) * batch
    cdef RangeCheck check = RangeCheck(NULL, NULL, usplat(0), False)
    cdef const char* image
    cdef const char* upcoming = NULL
    while start < job.count and not has_failed(&check):
        for i in range(start, min(start + batch, job.count)):
            row = job.rows[i] if job.rows else i
            if job.rows and stack.contiguous and i + 2 < job.count:
                image = stack.data + job.rows[i + 2] * stack.strides[0]
                prefetch_bytes(image, min(size_bytes + 63, <Py_ssize_t>BYTES_AHEAD))
            image = fetch(stack, row, first, first + job.image_bytes)
            if job.check:
                start_check(&check, <const float*>image, size)
            if batch > 1 and i + 1 < job.count:  # small images: slow steps prefetch the next one
                upcoming = stack.data + (job.rows[i + 1] if job.rows else i + 1) * stack.strides[0]
            if job.out and stack.itemsize == 1:
                perform(job, i, row, <uint8_t*>image, &check, <uint8_t*>upcoming, scratch)
            elif job.out:
                perform(job, i, row, <float*>image, &check, <float*>upcoming, scratch)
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
    job.draw_bytes, job.kernel_bytes = 0, remap_bytes(stack.shape)
    job.image_bytes = round_up(values_in(stack.shape) * max(stack.itemsize, 4), 64)


cdef Operation read_step(dict entry, Shape shape) except *:
    cdef Operation step
    step.kind, step.border = KINDS.index(entry["kind"]), BORDERS.index(entry["border"])
    step.chance, step.members = entry["p"], entry["members"]
    step.first.low, step.first.high = entry["first"]
    step.second.low, step.second.high = entry["second"]
    step.shape = shape
    step.to = checked_shape(entry["size"][0], entry["size"][1], shape.channels)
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


cdef Py_ssize_t kernel_bytes(const Operation* step) noexcept:
    cdef FilterScratch unused
    if not ZOOM <= step.kind < NOISE:
        return remap_bytes(step.to)
    cdef Filter widest = filter_of(step, step.first.low if step.kind == ZOOM else step.first.high)
    return place_workspace(&unused, widest, step.shape, step.to, NULL)


cdef cnp.ndarray new_bytes(cnp.npy_intp size):
    return aligned_empty(1, &size, cnp.NPY_UINT8)


cdef bint launch(AugmentJob* job) except -1:
    """Run the job, and return whether all checked values were in range."""
    cdef double values = <double>job.count * values_in(job.stack.shape)
    cdef double microseconds = values * (job.n_steps + 1) * 1e-4
    cdef int threads = team_size(microseconds) if job.count > 1 else 1
    cdef cnp.ndarray scratch = new_bytes(threads * scratch_bytes(job))
    job.scratch = scratch.data
    with nogil:
        run(work, job, threads, microseconds)
    return not job.out_of_range


def in_range(cnp.ndarray images not None):
    """Whether a stack is uint8, or all in [0, 1]."""
    cdef AugmentJob job
    open_job(&job, images, True)
    return not job.check or launch(&job)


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
    cdef cnp.ndarray step_memory = new_bytes(len(plan) * sizeof(Operation))
    cdef Operation* steps = <Operation*>step_memory.data
    job.steps, job.n_steps, job.key = steps, len(plan), key
    for i in range(job.n_steps):
        steps[i] = read_step(plan[i], shape)
        shape = steps[i].to
        job.image_bytes = max(job.image_bytes, round_up(values_in(shape) * sizeof(float), 64))
        job.kernel_bytes = max(job.kernel_bytes, kernel_bytes(steps + i))
    job.draw_bytes = round_up(job.n_steps * sizeof(Draw), 64)
    job.out_bytes = values_in(shape) * (4 if floats else 1)
    plan_hflip(&job.hflip, shape.channels, floats)

    cdef cnp.npy_intp[4] sizes = [job.count, shape.height, shape.width, shape.channels]
    job.streamed = job.out_bytes >= 2048 and job.count > STREAMED_BYTES // job.out_bytes
    cdef cnp.ndarray out = aligned_empty(images.ndim, sizes, typenum)
    job.out = out.data
    return out if launch(&job) else None
