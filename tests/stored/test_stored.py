"""The models that earlier versions stored must open, give the same outputs and train on."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from stored.make import FOLDER, answers, models

from fastnn import PCA, MLPRegressor
from fastnn._common.stored import FORMAT

FILES = sorted(FOLDER.glob("format_*/*.pickle"))
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
)


@each_file
def test_a_stored_model_predicts_and_trains_on(path):
    model, X, y, expected = pickle.loads(path.read_bytes())
    # In format 3's time, a call without weights gave its rows a weight of 1.
    had_weights = (path.parent.name, path.stem) == ("format_3", "regressor_unfinished")
    weights = {"sample_weight": 1} if had_weights else {}
    pairs = list(zip(answers(model, X, y, **weights), expected, strict=True))
    steps_changed = "natural" in path.stem and path.parent.name in ("format_1", "format_2")
    for result, wanted in pairs[:1] if steps_changed else pairs:  # see tests/mlp/test_natural.py
        assert_allclose(result, wanted, rtol=0, atol=5e-5)


@each_file
def test_the_state_names_no_other_library_than_numpy(path):
    exempt = ["TransformedTargetRegressor", "StandardScaler"] * (path.stem == "tabular_regressor")

    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert module.split(".")[0] in ("fastnn", "numpy") or name in exempt
            return super().find_class(module, name)

    stored_again = pickle.dumps(Strict(io.BytesIO(path.read_bytes())).load())
    Strict(io.BytesIO(stored_again)).load()


@each_file
@pytest.mark.parametrize(("number", "cause"), [(FORMAT + 1, "Upgrade"), (None, "damaged")])
def test_a_newer_or_missing_format_is_refused(path, number, cause):
    model = pickle.loads(path.read_bytes())[0]
    with pytest.raises(ValueError, match=cause):
        object.__new__(type(model)).__setstate__(model.__getstate__() | {"_format": number})


@each_file
def test_state_that_lacks_a_part_is_refused(path):
    model = pickle.loads(path.read_bytes())[0]
    state = model.__getstate__()
    for name in state:
        loaded = object.__new__(type(model))
        with pytest.raises(ValueError, match="damaged"):
            loaded.__setstate__({key: value for key, value in state.items() if key != name})


def test_todays_format_has_a_file_for_each_model():
    stored = {path.stem for path in FILES if path.parent.name == f"format_{FORMAT}"}
    assert stored == {name for name, *_ in models()}


def test_a_parameter_that_is_newer_than_the_state_gets_its_default():
    class Later(PCA):
        def __init__(self, n_components=None, *, whiten=False, damping=0.5): ...

    model = object.__new__(Later)
    model.__setstate__(PCA(3).__getstate__())
    assert model.get_params() == {"n_components": 3, "whiten": False, "damping": 0.5}


def test_an_unfinished_fit_of_format_3_is_finished():
    model, X, y, _ = pickle.loads((FOLDER / "format_3/regressor_unfinished.pickle").read_bytes())
    model.set_params(warm_start=True).fit(X, y, np.arange(24) % 4)
    assert model.n_iter_ == len(model.loss_curve_) == 3


@pytest.mark.parametrize("name", ["regressor_quantile", "regressor_tweedie"])
def test_an_old_model_keeps_its_scale_and_does_not_clip(name):
    model, X, y, _ = pickle.loads((FOLDER / f"format_3/{name}.pickle").read_bytes())
    before = model._network.scaling.x
    after = model.partial_fit(50 * X, y)._network.scaling.x
    assert_allclose(after[:2], before[:2], rtol=0)
    assert after.limit == np.inf


@pytest.mark.parametrize(("solver", "rate"), [("adam", 0.001), ("natural", None)])
def test_the_old_default_rate_keeps_its_meaning(solver, rate):
    model = MLPRegressor(solver=solver, learning_rate_init=0.001)
    model.__setstate__(model.__getstate__() | {"_format": 3})
    assert model.learning_rate_init == rate
