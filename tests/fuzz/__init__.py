"""Generated calls of the public interface, valid and invalid. Run with `python -m fuzz CALLS`."""

import random
import warnings
from collections import Counter

import numpy as np
from threadpoolctl import ThreadpoolController

from fastnn._core.runtime import team
from fuzz import functions, networks, precisions, transformers
from fuzz.case import Case

SCENARIOS = {  # with their shares of a long run, in which the quick ones come more often
    functions.batch_norm: 100,
    functions.dropout: 100,
    functions.optimizer_steps: 100,
    functions.initializers: 20,
    functions.fixed_transforms: 40,
    functions.random_transforms: 60,
    transformers.scalers: 30,
    transformers.image_means: 10,
    transformers.decompositions: 15,
    transformers.pca_routes: 3,
    transformers.damaged_transformers: 15,
    precisions.products: 15,
    precisions.kronecker_products: 10,
    precisions.mixed_fits: 3,
    precisions.float64_predictions: 10,
    networks.tables: 15,
    networks.image_stacks: 3,
    networks.damaged_networks: 5,
    networks.frames: 0.1,
}
OPENMP = ThreadpoolController().select(user_api="openmp")


def play(scenario, seed):
    """Run one scenario, and return its calls by (name, kind)."""
    case = Case(seed)
    threads = case.pick(*[1] * 12, 2, 2, 3, 7, case.pick(4, 8))
    team.measure_only(1)  # so the team has just that many
    with warnings.catch_warnings(), np.errstate(all="ignore"), OPENMP.limit(limits=threads):
        warnings.simplefilter("ignore")
        try:
            scenario(case)
        except Exception as error:
            error.add_note(f"Repeat with: python -m fuzz 1 {seed} {scenario.__name__}")
            raise
    return case.calls


def run(count, seed=0, name=None):
    """Play scenarios from `seed` on, until they have made `count` calls."""
    shares = {scenario: n for scenario, n in SCENARIOS.items() if name in (None, scenario.__name__)}
    calls, total = Counter(), 0
    while total < count:
        (scenario,) = random.Random(f"scenario {seed}").choices(list(shares), list(shares.values()))
        made = play(scenario, seed)
        calls.update(made)
        total, seed = total + made.total(), seed + 1
    return calls
