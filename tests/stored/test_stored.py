"""The models that earlier versions stored must open, give the same outputs and train on."""

import io
import pickle

import pytest
from numpy.testing import assert_allclose
from stored.make import FOLDER, answers, models

from fastnn import PCA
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
    pairs = list(zip(answers(model, X, y), expected, strict=True))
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
