"""Exported models that hold other models."""

import json

import numpy as np
import pandas as pd
import pytest
import skl2onnx
from exporting import check, session_of
from numpy.testing import assert_allclose
from problems import problem, small
from sklearn import ensemble, multiclass, multioutput, preprocessing
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RANSACRegressor, Ridge
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder

from fastnn import PCA, ZCA, MinMaxScaler, StandardScaler
from fastnn.export import register_converters, to_onnx

X, y = problem()
FAR = 5 * X + 10  # so that a lost scaler shows
CLASSIFIER = small(preprocess=make_pipeline(preprocessing.MaxAbsScaler(), StandardScaler()))
REGRESSOR = small("number", preprocess=StandardScaler())
CLASSIFIERS = [("a", CLASSIFIER), ("b", make_pipeline(ZCA(), small()))]
REGRESSORS = [("a", REGRESSOR), ("b", make_pipeline(ZCA(), small("number")))]
FEW = {"n_estimators": 3, "random_state": 0}


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("classes", ensemble.BaggingClassifier(CLASSIFIER, max_features=0.7, **FEW)),
        ("classes", ensemble.VotingClassifier(CLASSIFIERS, flatten_transform=False)),
        ("classes", ensemble.VotingClassifier(CLASSIFIERS, voting="soft", weights=[1, 3])),
        ("classes", ensemble.StackingClassifier(CLASSIFIERS, LogisticRegression(), cv=2)),
        ("classes", ensemble.AdaBoostClassifier(CLASSIFIER, **FEW)),
        ("classes", multiclass.OneVsRestClassifier(CLASSIFIER)),
        ("classes", multiclass.OneVsOneClassifier(CLASSIFIER)),
        ("classes", CalibratedClassifierCV(CLASSIFIER, cv=2)),
        ("classes", GridSearchCV(CLASSIFIER, {"alpha": [0, 1]}, cv=2)),
        (
            "classes",
            FrozenEstimator(clone(CLASSIFIER).set_params(learning_rate="cosine").fit(FAR, y)),
        ),
        ("binary", TunedThresholdClassifierCV(CLASSIFIER, cv=2)),
        ("binary", FixedThresholdClassifier(CLASSIFIER, threshold=0.4, pos_label=False)),
        ("number", ensemble.BaggingRegressor(REGRESSOR, max_features=0.7, **FEW)),
        ("number", ensemble.VotingRegressor(REGRESSORS, weights=[1, 3])),
        ("number", ensemble.StackingRegressor(REGRESSORS, Ridge(), cv=2)),
        ("number", ensemble.AdaBoostRegressor(REGRESSOR, **FEW)),
        ("number", RANSACRegressor(REGRESSOR, min_samples=50, max_trials=2, random_state=0)),
        ("numbers", multioutput.MultiOutputRegressor(REGRESSOR)),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_meta_estimators_keep_preprocess(kind, model, dtype):
    rows = FAR.astype(dtype)
    check(clone(model).fit(rows, problem(kind)[1]), rows)


def test_skl2onnx_keeps_preprocess_too():
    model = ensemble.BaggingClassifier(CLASSIFIER, **FEW).fit(FAR, y)
    register_converters()
    exported = skl2onnx.to_onnx(model, FAR, target_opset=18, options={id(model): {"zipmap": False}})
    got = session_of(exported).run(None, {"X": FAR})[1]
    assert_allclose(got, model.predict_proba(FAR), atol=1e-5)


def test_isotonic_calibration_is_refused():
    with pytest.raises(ValueError, match="only method='sigmoid'"):
        to_onnx(CalibratedClassifierCV(CLASSIFIER, method="isotonic", cv=2).fit(X, y), X)


def test_a_graph_that_disagrees_is_refused():
    class Shifted(StandardScaler):
        def transform(self, X):
            return super().transform(X) + 1

    with pytest.raises(ValueError, match="differs from the model's on 5 of"):
        to_onnx(Shifted().fit(X), X[:5])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"func": np.log1p, "inverse_func": np.expm1},
        {"func": np.sqrt, "inverse_func": np.square},
        {"transformer": preprocessing.StandardScaler()},
        {"transformer": preprocessing.RobustScaler()},
        {"transformer": MinMaxScaler(clip=True)},
        {"transformer": PCA(whiten=True)},
        {"transformer": preprocessing.PowerTransformer()},
        {"transformer": preprocessing.PowerTransformer("box-cox")},
        {"transformer": preprocessing.QuantileTransformer(n_quantiles=20)},
        {
            "transformer": preprocessing.QuantileTransformer(
                n_quantiles=20, output_distribution="normal"
            )
        },
        {
            "transformer": make_pipeline(
                FunctionTransformer(np.log, np.exp, check_inverse=False), StandardScaler()
            )
        },
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["number", "numbers"])
def test_transformed_targets(options, kind):
    model = TransformedTargetRegressor(REGRESSOR, check_inverse=False, **options)
    check(model.fit(FAR, np.exp(np.tanh(problem(kind)[1]))), FAR)


def test_a_target_keeps_its_digits_beside_an_offset():
    rows = X.astype(float)
    model = TransformedTargetRegressor(REGRESSOR, transformer=preprocessing.StandardScaler())
    assert check(model.fit(rows, 1.7e9 + 100 * rows[:, 0]), rows, rtol=0, atol=1e-3)


def test_an_inverse_that_cannot_be_exported_is_named():
    model = TransformedTargetRegressor(REGRESSOR, func=np.arcsinh, inverse_func=np.sinh)
    with pytest.raises(ValueError, match="inverse of FunctionTransformer"):
        to_onnx(model.fit(X, y), X)


FRAME = pd.DataFrame(
    {
        "age (years)": np.where(X[:, 0] > 1, np.nan, X[:, 0]),
        "b": X[:, 1] + np.float64(1.7e9),
        "count": np.int64(np.abs(X[:, 2]) * 2),
        "label": X[:, 3] > 0,
        "town": np.array(["Köln", "Oslo", "Rome", None])[y],
        "size": pd.Categorical(np.where(X[:, 4] > 0, "L", "S")),
        "id": [f"id{i}" for i in range(len(X))],
    }
)
NEW = FRAME.assign(town=FRAME["town"].replace("Rome", "Bern"), count=FRAME["count"] + 1).iloc[
    :, ::-1
]


def picking(*branches, **options):
    return ColumnTransformer([(f"part{i}", *b) for i, b in enumerate(branches)], **options)


@pytest.mark.parametrize(
    ("picker", "inputs"),
    [
        (picking((StandardScaler(), ["count", "b"])), ["count", "b"]),
        (picking((StandardScaler(), slice("b", "count")), ("drop", ["id"])), ["b", "count"]),
        (picking(("passthrough", ["label", "count"]), (PCA(), [])), ["label", "count"]),
        (
            picking(("drop", ["age (years)", "b", "town", "size", "id"]), remainder="passthrough"),
            ["count", "label"],
        ),
        (
            picking(
                (
                    make_pipeline(
                        SimpleImputer(add_indicator=True), preprocessing.StandardScaler()
                    ),
                    make_column_selector(dtype_include="number"),
                ),
                (OneHotEncoder(handle_unknown="ignore"), ["town", "size", "count"]),
                transformer_weights={"part1": 2},
            ),
            ["age (years)", "b", "count", "town", "size"],
        ),
        (
            picking(
                (
                    make_pipeline(
                        SimpleImputer(strategy="most_frequent"),
                        OneHotEncoder(
                            handle_unknown="infrequent_if_exist", max_categories=2, drop="if_binary"
                        ),
                    ),
                    ["town", "size"],
                )
            ),
            ["town", "size"],
        ),
        (picking((OneHotEncoder(drop="first"), ["label", "size"])), ["label", "size"]),
        (
            picking(
                (
                    OrdinalEncoder(
                        handle_unknown="use_encoded_value",
                        unknown_value=-1,
                        encoded_missing_value=-2,
                    ),
                    ["town", "count"],
                )
            ),
            ["town", "count"],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Found unknown categories")
def test_columns_picked_by_name(picker, inputs):
    model = make_pipeline(picker, small()).fit(FRAME, y)
    check(model, NEW)
    assert [x.name for x in to_onnx(model, FRAME).graph.input] == inputs


def test_an_unfitted_choice_of_columns_says_so():
    with pytest.raises(NotFittedError):
        to_onnx(make_pipeline(picking((StandardScaler(), ["b"])), small()), FRAME)


def test_all_columns_in_another_order():
    check(
        make_pipeline(picking((StandardScaler(), np.arange(X.shape[1])[::-1])), small()).fit(X, y),
        X,
    )


def test_a_union():
    union = make_union(PCA(2), FunctionTransformer(np.exp)).set_params(
        transformer_weights={"pca": 3}
    )
    check(make_pipeline(union, small()).fit(X, y), X)


def test_one_input_keeps_the_names_of_its_columns():
    frame = pd.DataFrame(X).add_prefix("c")
    (note,) = to_onnx(small().fit(frame, y), frame).metadata_props
    assert (note.key, json.loads(note.value)) == ("columns", list(frame))
