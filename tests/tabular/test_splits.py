"""`cv` and `groups` reach the encoder and the ensemble, in whatever form they come."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fastnn import tabular_pipeline
from fastnn.tabular._held_out import FOLDS, Splitter
from fastnn.tabular._targets import weighted

RNG = np.random.default_rng(0)
PATIENTS = np.arange(60).repeat(10)
# Only the patient's name tells anything, and it tells nothing of a new patient.
X = pd.DataFrame({"noise": RNG.normal(size=600), "name": [f"P{i}" for i in PATIENTS]})
Y = RNG.normal(size=60)[PATIENTS] + RNG.normal(0, 0.1, 600)


def quick(**settings):
    model = tabular_pipeline("regressor", 0, **settings)
    candidates = [{"max_iter": 5}, {"max_iter": 6}]
    return model.set_params(model__candidates=candidates, model__n_networks=1)


def held_out(**options):
    targets = weighted(Y[:, None])
    return Splitter(X, targets, np.random.default_rng(0), **options).split([Y[:, None]])


def test_a_split_may_be_any_index():
    early, rows = np.arange(600) < 450, np.arange(600)
    expected = quick(cv=[(rows[early], rows[~early])]).fit(X, Y)
    for split in [
        (early, ~early),
        (pd.Series(early), list(~early)),
        (range(450), np.arange(-150, 0)),
    ]:
        model = quick(cv=[split]).fit(X, Y)
        assert model[1].validation_loss_ == expected[1].validation_loss_
        assert_array_equal(model.predict(X), expected.predict(X))


@pytest.mark.parametrize("loss", ["poisson", "squared_error"])
def test_a_splitter_gets_counts_as_they_are(loss):
    counts = np.arange(600) % 4
    splits = list(StratifiedKFold(3).split(X, counts))
    expected = quick(loss=loss, cv=splits).fit(X, counts).predict(X)
    assert_array_equal(quick(loss=loss, cv=StratifiedKFold(3)).fit(X, counts).predict(X), expected)


@pytest.mark.parametrize(
    ("cv", "groups"), [(LeaveOneGroupOut(), PATIENTS), (LeaveOneOut(), np.arange(600))]
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_many_small_folds_are_joined(cv, groups):
    folds = held_out(cv=cv, groups=groups).folds
    assert len(folds) == FOLDS
    assert_array_equal(np.sort(np.concatenate([test for _, test in folds])), np.arange(600))
    for train, test in folds:
        assert len(train) == 480 and not set(groups[train]) & set(groups[test])
        assert np.ptp(test) > 500  # so that sorted rows do no harm


@pytest.mark.parametrize("cv", [KFold(10), TimeSeriesSplit(12), ShuffleSplit(12, random_state=0)])
def test_other_splits_are_used_as_they_are(cv):
    given = list(cv.split(X))
    for split, expected in zip(held_out(cv=cv).trials, given[::-1], strict=False):
        assert_array_equal(split[0], np.sort(expected[0]))
        assert_array_equal(split[1], np.sort(expected[1]))


LARGE = (10**18 + PATIENTS).tolist()


@pytest.mark.parametrize(
    "held",
    [
        lambda ids: pd.Series(ids, dtype="Int64"),
        lambda ids: pd.Series(ids, dtype="Int64").astype("category"),
        lambda ids: pd.Series(ids, dtype="int64[pyarrow]"),
        lambda ids: pd.DataFrame({"id": pd.array(ids, "Int64")}),
        lambda ids: pd.array(ids, "Int64"),
        lambda ids: pd.Index(ids, dtype="Int64"),
        pl.Series,
        pa.array,
        lambda ids: pa.chunked_array([pa.array(ids).dictionary_encode()]),
        list,
    ],
)
def test_large_integers_are_groups_of_their_own(held):
    with_a_gap = held_out(groups=held([None] * 10 + LARGE[10:]))
    assert_array_equal(np.bincount(with_a_gap.groups), [10] * 60)
    folds = held_out(groups=held(LARGE), cv=GroupKFold(4)).folds
    assert [len(set(PATIENTS[test])) for _, test in folds] == [15] * 4


def test_each_way_to_pass_groups(capsys):
    expected = quick().fit(X, Y, groups=PATIENTS)[1].validation_loss_
    assert expected > 0.8 * Y.var() > 4 * quick().fit(X, Y)[1].validation_loss_

    models = [quick().fit(X, Y, model__groups=PATIENTS)]
    models.append(quick().set_params(verbose=True).fit(X, Y, groups=PATIENTS))
    assert "encoder and model" in capsys.readouterr().out
    outer = make_pipeline(FunctionTransformer(), quick())
    models.append(outer.fit(X, Y, tablepipeline__groups=PATIENTS)[-1])
    with sklearn.config_context(enable_metadata_routing=True):
        model = quick()
        model[1].set_fit_request(groups="patient")
        models.append(model.fit(X, Y, patient=PATIENTS))
        cv, params = [(np.arange(600), np.arange(10))], {"patient": PATIENTS}
        models += cross_validate(model, X, Y, cv=cv, params=params, return_estimator=True)[
            "estimator"
        ]
    assert [model[1].validation_loss_ for model in models] == [expected] * 5


@pytest.mark.parametrize("place", [0, 1, None], ids=["a first step", "a middle step", "memory"])
def test_where_the_encoder_would_not_know_of_them_they_are_refused(place, tmp_path):
    model = quick()
    if place is None:
        model.set_params(memory=str(tmp_path))
    else:
        model.steps.insert(place, ("added", FunctionTransformer()))
    with pytest.raises(ValueError, match=r"groups needs.*outer Pipeline"):
        model.fit(X, Y, groups=PATIENTS)
    with sklearn.config_context(enable_metadata_routing=True):
        model[-1].set_fit_request(groups="patient")
        with pytest.raises(ValueError, match="groups needs"):
            model.fit(X, Y, patient=PATIENTS)
    with pytest.raises(ValueError, match="cv needs"):
        model.set_params(model__cv=TimeSeriesSplit()).fit(X, Y)
    model.set_params(encoder__target=None).fit(X, Y)
