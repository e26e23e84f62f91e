"""A live model and a twin that is pickled before each call stay bit-identical."""

import pickle

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from problems import bits, problem, small
from scipy import sparse

X, Y = problem("number", rows=60, features=5)


def failing_rate(epoch):
    raise KeyboardInterrupt


class Twins(RuleBasedStateMachine):
    """Only the live model gets the calls that fail."""

    @initialize(
        solver=st.sampled_from(["adam", "sgd", "sparse_adam", "natural"]),
        standardize=st.sampled_from(["auto", "auto", True, False]),
        random_state=st.sampled_from([0, None]),
        batch_norm=st.booleans(),
        method=st.sampled_from(["fit", "partial_fit"]),
    )
    def start(self, method, **options):
        self.live = small("number", warm_start=True, batch_size=8, **options)
        getattr(self.live, method)(X[:20] * [1, 1, 1, 1, 0], Y[:20])
        self.twin = self.live
        self.store_twin()

    def store_twin(self):
        self.twin = pickle.loads(pickle.dumps(self.twin))

    def on_both(self, change):
        self.store_twin()
        errors = []
        for model in (self.live, self.twin):
            try:
                np.random.seed(0)  # noqa: NPY002
                change(model)
            except ValueError as error:  # unscaled rows may diverge
                errors.append(str(error))
        assert not errors or errors == errors[:1] * 2

    @rule(
        method=st.sampled_from(["partial_fit", "partial_fit", "fit"]),
        count=st.integers(8, 60),
        unit=st.sampled_from([1, 1, 1e-3, 300]),
        weight=st.sampled_from([None, 0, 1000]),
        held=st.sampled_from([np.asarray, np.asarray, sparse.csr_array]),
    )
    def train(self, method, count, unit, weight, held):
        weights = None if weight is None else weight * np.linspace(1, 2, count)
        self.on_both(
            lambda m: getattr(m, method)(held(unit * X[:count]), unit * Y[:count], weights)
        )

    @rule(
        change=st.sampled_from(
            [
                {"alpha": 0.1},
                {"dropout": 0.2},
                {"solver": "adam"},
                {"frozen_layers": 1},
                {"shuffle": False},
            ]
        )
    )
    def set_a_parameter(self, change):
        self.on_both(lambda model: model.set_params(**change))

    @rule(in_place=st.booleans())
    def edit(self, in_place):
        def halve(model):
            if in_place and not model.standardized_:
                model.coefs_[1] /= 2
            else:
                model.coefs_ = [w / 2 for w in model.coefs_]

        self.on_both(halve)

    @rule(unit=st.sampled_from([1, 1e4]), method=st.sampled_from(["partial_fit", "fit"]))
    def refuse_a_batch(self, unit, method):
        rows = unit * X
        rows[-1, 0] = np.nan
        with pytest.raises(ValueError):
            getattr(self.live, method)(rows, unit * Y, np.linspace(1, 9, 60))

    @rule(unit=st.sampled_from([1, 1e4]))
    def press_ctrl_c(self, unit):
        with pytest.raises(KeyboardInterrupt):
            self.live.set_params(learning_rate=failing_rate).partial_fit(unit * X, unit * Y)
        self.live.set_params(learning_rate="constant")

    @invariant()
    def agree(self):
        assert bits(self.live) == bits(self.twin)
        assert (self.live.loss_curve_, self.live.t_) == (self.twin.loss_curve_, self.twin.t_)
        assert self.live.predict(X).tobytes() == self.twin.predict(X).tobytes()


TestTwins = pytest.mark.filterwarnings("ignore::UserWarning")(Twins.TestCase)
TestTwins.settings = settings(max_examples=40, stateful_step_count=15)
