"""Image stacks, `augment` and `preprocess`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import bits, images, problem, small
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from fastnn import PCA, MeanSubtractor, StandardScaler
from fastnn.augment import Compose, Flip, GaussianNoise, RandomCrop, Shift
from fastnn.mlp._data import source

X, y = images()
FLAT = X.reshape(len(X), -1) / np.float32(255)
JITTER = Compose([Shift(x=(-1, 1), y=0), GaussianNoise()])


@pytest.mark.parametrize("shape", [(6, 5), (6, 5, 3)])
@pytest.mark.parametrize(
    "held", [np.asarray, list, np.asfortranarray, lambda X: X / np.float32(255)]
)
def test_a_stack_is_flattened_and_bytes_are_scaled(shape, held):
    X, y = images(shape=shape)
    flat = X.reshape(len(X), -1) / np.float32(255)
    model, want = small().fit(held(X), y), small().fit(flat, y)
    assert bits(model) == bits(want)
    for same in (X, flat, X.reshape(flat.shape)):
        assert_array_equal(model.predict_proba(same), want.predict_proba(flat))


@pytest.mark.parametrize("preprocess", [None, PCA(8, whiten=True)])
def test_a_certain_augmentation_equals_training_on_its_result(preprocess):
    model = small(augment=Flip(p=1), preprocess=preprocess).fit(X, y)
    seen, plain = Flip(p=1)(X), X
    if preprocess:
        assert_allclose(model.preprocess_.mean_, FLAT.mean(axis=0), atol=1e-6)
        seen, plain = (model.preprocess_.transform(a.reshape(120, -1) / 255) for a in (seen, X))
    want = small().fit(seen, y)  # with one batch, the order of the rows only rounds
    assert_allclose(model.predict_proba(X), want.predict_proba(plain), atol=1e-5)


def test_each_epoch_draws_afresh_and_validation_draws_nothing():
    model = small(augment=JITTER, learning_rate=lambda epoch: 0, shuffle=False)
    model.fit(X, y, X_val=X, y_val=y)
    assert len(set(model.loss_curve_)) == 3
    want = -model.predict_log_proba(X)[np.arange(len(y)), y].mean()
    assert_allclose(model.validation_loss_curve_, want, rtol=1e-6)


def test_chunks_change_no_bit_and_bound_the_memory(monkeypatch):
    X, y = images(rows=121)
    sizes = []
    spy = FunctionTransformer(lambda rows: sizes.append(len(rows)) or rows)
    model = small(augment=JITTER, preprocess=spy, batch_size=10, batch_norm=True, dropout=0.2)
    want = bits(model.fit(X, y))
    sizes.clear()
    monkeypatch.setattr(source, "IMAGE_BYTES", 25 * X[0].nbytes)
    assert bits(model.fit(X, y)) == want
    assert max(sizes) <= 25 and {11, 20} <= set(sizes)  # a batch of 11, and then two of 10


def test_prediction_takes_the_centre_of_a_crop():
    model = small(augment=RandomCrop(4, 3), early_stopping=True).fit(X, y)
    other = np.zeros_like(X)
    other[:, 1:5, 1:4] = X[:, 1:5, 1:4]
    assert model.coefs_[0].shape == (12, 17)
    assert_array_equal(model.predict_proba(other), model.predict_proba(X))


def test_augmentation_teaches_an_invariance():
    X = np.zeros((90, 6, 5), np.uint8)
    X[np.arange(90), y[:90], 0] = 255
    model = small(learning_rate_init=0.02, max_iter=60)
    search = GridSearchCV(
        model.set_params(augment=Flip()),
        {"augment__p": [0, 0.5]},
        cv=[np.split(np.arange(90), [60])],
    )
    X[60:] = X[60:, :, ::-1].copy()
    plain, augmented = search.fit(X, y[:90]).cv_results_["mean_test_score"]
    assert plain < augmented == 1


@pytest.mark.parametrize(
    "transformer",
    [PCA(8, whiten=True), SelectKBest(k=5), StandardScaler().set_output(transform="pandas")],
    ids=str,
)
def test_preprocess_equals_a_pipeline(transformer):
    model = small(preprocess=transformer).fit(X, y)
    assert not hasattr(transformer, "n_features_in_")
    pipeline = make_pipeline(clone(transformer), small()).fit(FLAT, y)
    assert_allclose(model.predict_proba(X), pipeline.predict_proba(FLAT), atol=1e-6)


def test_preprocess_never_learns_from_held_out_rows():
    model = small(preprocess=StandardScaler(), early_stopping=True, validation_fraction=0.25)
    assert model.fit(X, y).preprocess_.n_samples_seen_ == 90


def test_preprocess_that_takes_stacks_gets_them():
    X, y = images(shape=(6, 5, 3))
    model = small(preprocess=MeanSubtractor(per="channel"), augment=JITTER).fit(X, y)
    assert_allclose(model.preprocess_.mean_, X.mean(axis=(0, 1, 2)) / 255, rtol=1e-6)
    assert model.predict(X).shape == (120,)


def test_preprocess_in_place_leaves_augmented_images_alone():
    floats = X / np.float32(255)
    small(preprocess=StandardScaler(copy=False), augment=JITTER).fit(floats, y)
    assert_array_equal(floats, X / np.float32(255))


def test_preprocess_takes_what_the_network_cannot():
    words = np.array(["red", "green", "blue"])[y]
    frame = pd.DataFrame({"word": words, "size": np.where(y, 1, np.nan)})
    columns = make_column_transformer((OneHotEncoder(), ["word"]), (SimpleImputer(), ["size"]))
    for transformer, X in ((columns, frame), (TfidfVectorizer(), words.tolist())):
        model = small(preprocess=transformer, learning_rate_init=0.05, max_iter=30)
        assert model.set_params(early_stopping=True).fit(X, y).score(X, y) == 1


def test_a_fitted_preprocess_is_part_of_the_model():
    X, y = problem()
    model = small(preprocess=StandardScaler()).fit(X + 9, y)
    mean = model.preprocess_.mean_.copy()
    want = model.partial_fit(X, y).predict_proba(X)
    assert_array_equal(model.preprocess_.mean_, mean)
    assert_array_equal(model.set_params(preprocess=None).predict_proba(X), want)
    with pytest.raises(ValueError, match="preprocess cannot be"):
        model.partial_fit(X, y)
    assert bits(model.fit(X, y)) == bits(small().fit(X, y))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: small(augment=Flip()).fit(FLAT, y), "image stack"),
        (lambda: small(augment=Flip()).fit(X * 1.0, y), r"\[0, 1\]"),
        (lambda: small(augment=RandomCrop(9, 9)).fit(X, y), "larger"),
        (lambda: small(augment=Flip(), solver="lbfgs").fit(X, y), "random"),
        (lambda: small(augment=np.fliplr).fit(X, y), "'augment'"),
        (lambda: small().fit(X[:, :0], y), "no pixels"),
        (lambda: small().fit(X * np.nan, y), "NaN"),
        (lambda: small().fit(X, y).predict(X.transpose(0, 2, 1)), "images of shape"),
        (lambda: small(preprocess=FunctionTransformer(lambda X: X[1:])).fit(X, y), "119"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
