"""Asks the core's own rules how a team would divide a training step."""

from fastnn._core.nn.network cimport NetworkView
from fastnn._core.nn.partition cimport count_groups
from fastnn._core.nn.passes cimport ThreadContext, column_parts, owners_of
from fastnn._core.nn.split_k cimport Subteam, split_k_for, subteam_of
from fastnn._core.runtime.team cimport Team, solo_team


def division(NetworkView network not None, Py_ssize_t rows, int threads):
    """How so many threads would divide a step on a block of rows.

    Returns what is split in parts, the subteams, BatchNorm's groups of rows, each layer's strips,
    and the first layer's strips within a subteam.
    """
    cdef Team team = solo_team()
    cdef ThreadContext ctx
    team.size, ctx.rows.count = max(threads, 1), max(rows, 1)
    ctx.team, ctx.net = &team, &network.net
    ctx.split_k = split_k_for(ctx.net, ctx.rows.count, ctx.rows.count, True)
    cdef Subteam owners = owners_of(&ctx, 0)
    return (
        (None, "features", "rows")[ctx.split_k.axis], subteam_of(&team, ctx.split_k.parts).count,
        count_groups(rows), [column_parts(&ctx, &team, i) for i in range(ctx.net.n_layers)],
        column_parts(&ctx, &owners.team, 0),
    )
