"""Sends PCA and ZCA down routes that only large data would take."""

from unittest.mock import patch

from fastnn.preprocessing._decomposition import routes
from fastnn.preprocessing._decomposition.costs import Plan

COARSE = {"FLOAT32_SCATTER_WORK": 0, "FLOAT32_GRAM_WORK": 0, "FLOAT32_REDUCTION_SIDE": 16}
ROUTES = {
    "as planned": {"plan_for_rows": routes.plan_for_rows},
    "float32": COARSE,
    "16 bits": COARSE | {"ROUNDED_WIDTH": 0, "ROUNDED_ROWS": 0, "mixed_pays": lambda: True},
    "over the data": {"plan_for_rows": lambda *_: Plan(over_data=10_000)},
    "over the matrix": dict.fromkeys(
        ["plan_for_rows", "plan_for_scatter"], lambda *_: Plan(over_matrix=10_000)
    ),
}


def taking(route):
    """Within the block this route is tried first. Its checks may still hand over to the next."""
    return patch.multiple(routes, **ROUTES[route])
