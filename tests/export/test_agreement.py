"""An export is right on every row of its example, or is refused with the name of a step."""

import sys

import numpy as np
import pandas as pd
import pytest
from exporting import check
from problems import problem, small
from sklearn import ensemble, preprocessing
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from fastnn import PCA, MinMaxScaler, MLPClassifier, StandardScaler, tabular_pipeline
from fastnn.export import to_onnx
from fastnn.tabular import TableEncoder

X, y = problem()


class WrongAtSeven(StandardScaler):
    """Its graph is a plain scaler's, which differs on the rows that start with 7."""

    def transform(self, X):
        return super().transform(X) + (np.asarray(X)[:, :1] == 7)

    def fit_transform(self, X, y=None):
        return self.fit(X).transform(X)


@pytest.mark.parametrize("position", [0, 1023, 1024, 2499])
@pytest.mark.parametrize("outlier", [0, 1e9])
def test_one_wrong_row_is_found_and_its_step_is_named(position, outlier):
    model = make_pipeline(SimpleImputer(), WrongAtSeven(), PCA(), small("number")).fit(X, y)
    rows = np.resize(X, (2500, X.shape[1]))
    rows[[5, 1030, 2400], 1] = outlier
    to_onnx(model, rows)
    rows[position, 0] = 7
    with pytest.raises(ValueError, match=f"'wrongatseven'.* on 1 of .* position {position}\\."):
        to_onnx(model, rows)


TREE = DecisionTreeClassifier(random_state=0)


@pytest.mark.parametrize(
    "trees",
    [
        TREE,
        ensemble.RandomForestClassifier(3, random_state=0),
        ensemble.BaggingClassifier(TREE, 2, random_state=0),
        CalibratedClassifierCV(TREE, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_trees_that_learnt_from_missing_values(trees, dtype):
    """skl2onnx sends every missing value to the right, and never returned on these in float64."""
    rows, labels = X.astype(dtype), y.copy()
    rows[::20, 0], labels[::20] = np.nan, 4  # a split on missing values alone
    rows[1::20, 1] = np.nan
    model = make_pipeline(StandardScaler(), clone(trees)).fit(rows, labels)
    with pytest.raises(ValueError, match=f"(?s)step '{model.steps[-1][0]}'.*differs"):
        to_onnx(model, rows)
    to_onnx(model, X.astype(dtype))


def test_values_that_lie_on_a_trees_thresholds():
    digits, labels = load_digits(return_X_y=True)
    forest = ensemble.RandomForestClassifier(3, random_state=0)
    check(make_pipeline(StandardScaler(), forest).fit(digits, labels), digits)


@pytest.mark.parametrize("picks", [False, True])
def test_none_that_the_imputer_takes_for_a_category_is_refused(picks):
    def frame_with(gap):
        towns = np.array(["Oslo", "Rome", "Bern", "Kyiv"], object)[y]
        towns[::20] = gap
        return pd.DataFrame({"town": pd.Series(towns, dtype=object)})

    steps = [SimpleImputer(strategy="most_frequent"), preprocessing.OneHotEncoder()]
    steps = [make_column_transformer((make_pipeline(*steps), ["town"]))] if picks else steps
    model, target = make_pipeline(*steps, small("number")), y + 50 * (np.arange(len(y)) % 20 == 0)
    with pytest.raises(ValueError, match=f"(?s)step '{model.steps[0][0]}'.*position 0"):
        to_onnx(model.fit(frame_with(None), target), frame_with(None))
    check(model.fit(frame_with(np.nan), target), frame_with(np.nan), frame_with(np.nan))


@pytest.mark.parametrize("names", [["a", "a"], [1, "1"]])
@pytest.mark.parametrize("rows", [1, len(X)])
def test_columns_that_would_share_an_input_are_refused(names, rows):
    frame = pd.DataFrame(X[:, :2], columns=names)
    with pytest.raises(ValueError, match=f"columns \\[{names[0]!r}, {names[1]!r}\\]"):
        to_onnx(TableEncoder().fit(frame), frame[:rows])


@pytest.mark.parametrize("threshold", [0.5, 0.3])
def test_only_a_label_at_a_class_boundary_may_differ(threshold):
    class Contrary(FixedThresholdClassifier):
        def predict(self, X):
            return ~super().predict(X)

    network = small(hidden_layer_sizes=()).fit(X[:, :1], y > 1)
    network.coefs_, network.intercepts_ = [np.ones((1, 1), "f")], [np.zeros(1, "f")]
    model = Contrary(network, threshold=threshold)
    boundary = np.log([[threshold / (1 - threshold)]])
    to_onnx(model, boundary)
    with pytest.raises(ValueError, match="differs"):
        to_onnx(model, boundary + 0.01)


def test_confident_labels_of_a_multilabel_model_are_no_boundary():
    class Contrary(MLPClassifier):
        def predict(self, X):
            return 1 - super().predict(X)

    model = Contrary((), learning_rate="cosine", max_iter=1).fit(*problem("multilabel"))
    model.intercepts_[0][:] = 100
    with pytest.raises(ValueError, match="differs"):
        to_onnx(model, X)


def test_a_step_that_works_in_place_leaves_the_example_alone():
    model = make_pipeline(MinMaxScaler(copy=False), small()).fit(X.copy(), y)
    example = X.copy()
    to_onnx(model, example)
    np.testing.assert_array_equal(example, X)


def test_a_frames_index_does_not_matter():
    frame = pd.DataFrame(X, index=X[:, 0]).add_prefix("c")
    check(small().fit(frame, y), frame, frame)


def test_only_other_libraries_steps_need_skl2onnx(monkeypatch):
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    frame = pd.DataFrame({"size": X[:, 0], "town": np.array(list("abcd"))[y]})
    check(make_pipeline(StandardScaler(), PCA(), small()).fit(X, y), X)
    for task in ("classifier", "regressor"):
        check(tabular_pipeline(task, max_iter=2, random_state=0).fit(frame, y), frame, atol=1e-4)
    with pytest.raises(ValueError, match=r'(?s)step \'ridge\'.*pip install "\.\[skl2onnx\]"'):
        to_onnx(make_pipeline(PCA(), Ridge()).fit(X, y), X)
