"""The parameters' gradients, and their update."""

from fastnn._core.partition cimport Block, Crew, Grid, add_block, block_of, crew_of, row_of
from fastnn._core.dataset cimport Batch, fetch_upcoming, link_by_feature
from fastnn._core.network cimport (
    FEATURES, ROWS, Buffers, Layer, Member, Net, features_of, inputs_of,
)
from fastnn._core.optimizers cimport ADAM, DESCENT, NESTEROV, Rule, Step, update
from fastnn._core.product cimport (
    Product, Sums, columns_of, count_panels, multiply, operand, product_of,
)
from fastnn._core.simd cimport (
    LANES, ceil_div, load, prefetch, round_up, splat, store, sum_lanes, vec,
)
from fastnn._core.team cimport Span, barrier, share, span

cdef enum:
    FEATURES_AHEAD = 8
    ROWS_AHEAD = 12
    CACHED_FLOATS = 100_000  # a model up to this size stays in L2


cdef struct Target:  # a matrix of parameters that a product's rows are the gradient of
    const Update* plan
    Step step
    Grid parameters
    Py_ssize_t rows
    double* squares


cdef Py_ssize_t count_squares(const Net* net) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef int i
    for i in range(net.depth):
        count += net.layers[i].inputs * count_panels(net.layers[i].units)
    return count


cdef inline vec settle(
    const Update* plan, Step step, float* parameters, const float* gradient, Py_ssize_t count
) noexcept nogil:
    cdef float* total = parameters + plan.gradient
    cdef Py_ssize_t j
    cdef vec before
    if plan.collects:
        for j in range(count // LANES):
            before = splat(0) if plan.restarts else load(total + j * LANES)
            store(total + j * LANES, before + load(gradient + j * LANES))
        gradient = total
    if not plan.applies:
        return splat(0)
    return update(
        step, parameters, gradient, parameters + plan.first_state, parameters + plan.second_state,
        count,
    )


cdef inline void fetch_parameters(
    const Update* plan, const float* parameters, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(ceil_div(count, 16)):
        prefetch(parameters + 16 * line)
        if plan.step.rule != DESCENT:
            prefetch(parameters + plan.first_state + 16 * line)
        if plan.step.rule == ADAM:
            prefetch(parameters + plan.second_state + 16 * line)


cdef inline void settle_rows_by(Rule rule, Target target, Sums sums) noexcept nogil:
    cdef Update plan = target.plan[0]
    plan.step.rule = target.step.rule = rule
    cdef Py_ssize_t row, count = round_up(sums.columns.stop - sums.columns.start, LANES)
    cdef Py_ssize_t first_square = sums.panel * target.rows
    cdef const float* gradient = sums.data
    cdef vec squares
    for row in range(sums.rows.start, sums.rows.stop):
        if plan.first_state > CACHED_FLOATS:
            fetch_parameters(
                &plan, row_of(target.parameters, row + ROWS_AHEAD) + sums.columns.start, count
            )
        squares = settle(
            &plan, target.step, row_of(target.parameters, row) + sums.columns.start, gradient, count
        )
        if target.squares:
            target.squares[first_square + row] += plan.squares_scale * sum_lanes(squares)
        gradient += sums.stride


cdef void settle_rows(void* context, const Sums* sums) noexcept nogil:
    cdef Target* target = <Target*>context
    if target.step.rule == ADAM:  # rows are short, so the usual rules get loops of their own
        settle_rows_by(ADAM, target[0], sums[0])
    elif target.step.rule == NESTEROV:
        settle_rows_by(NESTEROV, target[0], sums[0])
    else:
        settle_rows_by(target.step.rule, target[0], sums[0])
    fetch_upcoming(target.plan.upcoming, sums.rows.stop - sums.rows.start)


cdef inline Product gradient_product(const Member* me, int index, Span rows) noexcept nogil:
    cdef Grid inputs = inputs_of(me, index), deltas = me.work.layers[index].deltas
    cdef Product product = product_of(
        operand(row_of(inputs, rows.start), 1, inputs.stride),
        operand(row_of(deltas, rows.start), deltas.stride, 1), rows.stop - rows.start,
        me.net.layers[index].units,
    )
    product.lists = NULL if inputs.data else &me.work.batch.by_feature
    product.skip_zeros, product.b_is_padded, product.watch = True, True, me.watch
    return product


cdef inline void multiply_for_bias(const Member* me, Product product, Span panels) noexcept nogil:
    """The bias is the weight of an input that is always 1."""
    cdef float one = 1
    product.a, product.lists, product.skip_zeros = operand(&one, 0, 0), NULL, False
    multiply(&product, span(0, 1), panels, me.scratch)


cdef void sum_row_halves(const Member* me) noexcept nogil:
    cdef Crew crew = crew_of(me.team, True)
    cdef const Layer* layer
    cdef Product product
    cdef Py_ssize_t half
    cdef Block block
    cdef Grid out
    cdef int i
    if me.team.size > 2:
        barrier(me.team)
    for i in range(me.net.depth):
        layer = me.net.layers + i
        block = block_of(&crew.team, layer.inputs, layer.units)
        for half in range(crew.halves.start, crew.halves.stop):
            product = gradient_product(me, i, share(me.rows.count, half, 2))
            out = me.work.layers[i].gradients[half]
            product.c, product.c_stride = out.data, out.stride
            multiply(&product, block.rows, block.panels, me.scratch)
            if block.leads and not layer.scale:
                product.c = row_of(out, layer.inputs)
                multiply_for_bias(me, product, block.panels)


cdef void settle_row_halves(
    const Member* me, int index, Py_ssize_t top, Span rows, Span panels, Target* target
) noexcept nogil:
    """Add the halves' rows from `top` on, in the half that this member wrote, and use them."""
    cdef const Grid* halves = me.work.layers[index].gradients
    cdef Py_ssize_t panel, own = crew_of(me.team, True).halves.start
    cdef Span stored = span(top + rows.start, top + rows.stop)
    cdef Sums sums
    sums.rows, sums.stride = rows, halves[own].stride
    for panel in range(panels.start, panels.stop):
        sums.columns = columns_of(span(panel, panel + 1), me.net.layers[index].units)
        sums.data, sums.panel = row_of(halves[own], stored.start) + sums.columns.start, panel
        add_block(halves[own], halves[1 - own], stored, sums.columns)
        settle_rows(target, &sums)


cdef void settle_touched_rows(
    const Member* me, const Product* product, const Layer* layer, Span panels
) noexcept nogil:
    """For a member that works alone."""
    cdef const Batch* batch = &me.work.batch
    cdef Py_ssize_t i, row, feature, line
    if product.lists:
        for i in range(batch.touched_count):
            feature = batch.touched[min(i + FEATURES_AHEAD, batch.touched_count - 1)]
            for line in range(ceil_div(layer.units, 16)):
                prefetch(row_of(layer.weights, feature) + 16 * line)
            multiply(product, span(batch.touched[i], batch.touched[i] + 1), panels, me.scratch)
        return
    for feature in range(layer.inputs):
        for row in range(me.rows.count):
            if row_of(batch.dense, row)[feature] != 0:
                multiply(product, span(feature, feature + 1), panels, me.scratch)
                break


cdef void settle_layer(
    const Member* me, const Update* plan, int index, double* squares
) noexcept nogil:
    cdef const Layer* layer = me.net.layers + index
    cdef const Buffers* buffers = me.work.layers + index
    cdef Crew crew = crew_of(me.team, index == 0 and me.halving == FEATURES)
    cdef Span inputs = span(0, layer.inputs) if index else features_of(me, crew.halves)
    cdef Block block = block_of(&crew.team, inputs.stop - inputs.start, layer.units)
    cdef Span rows = span(inputs.start + block.rows.start, inputs.start + block.rows.stop)
    cdef Py_ssize_t left = block.columns.start, count = round_up(block.columns.stop - left, LANES)
    cdef Target target
    target.plan, target.step, target.parameters = plan, plan.step, layer.weights
    target.rows, target.squares = layer.inputs, squares
    if index:
        target.step.l1 = 0
    cdef Product product = gradient_product(me, index, span(0, me.rows.count))
    product.finish, product.context = settle_rows, &target
    if index == 0 and plan.touched_only:
        settle_touched_rows(me, &product, layer, block.panels)
    elif me.halving == ROWS:
        settle_row_halves(me, index, 0, rows, block.panels, &target)
    else:
        multiply(&product, rows, block.panels, me.scratch)
    if not block.leads or inputs.stop < layer.inputs:
        return

    target.step.l1, target.step.l2, target.squares = 0, 0, NULL
    if layer.scale:  # BatchNorm cancels the bias, whose gradient is exactly 0
        settle(plan, target.step, layer.scale + left, buffers.norm.scale_gradient + left, count)
        settle(plan, target.step, layer.offset + left, buffers.norm.offset_gradient + left, count)
        return
    target.parameters.data = layer.bias
    if me.halving == ROWS:
        settle_row_halves(me, index, layer.inputs, span(0, 1), block.panels, &target)
    else:
        multiply_for_bias(me, product, block.panels)


cdef void settle_gradients(const Member* me, const Update* plan) noexcept nogil:
    cdef double* squares = plan.squares if plan.applies else NULL
    cdef int i
    if not me.work.batch.dense.data:
        if me.team.rank == 0:
            link_by_feature(&me.work.batch, me.rows.count, me.net.layers[0].inputs)
        barrier(me.team)
    for i in range(me.net.depth):
        settle_layer(me, plan, i, squares)
        if squares:
            squares += me.net.layers[i].inputs * count_panels(me.net.layers[i].units)
