"""What each plot draws."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import images, problem, small
from sklearn.pipeline import make_pipeline

from fastnn import PCA, ZCA, StandardScaler, plot
from fastnn.augment import Flip, GaussianNoise, RandomCrop

X, y = problem()


@pytest.fixture(autouse=True)
def without_a_screen():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def lines_of(ax):
    return {line.get_label(): line.get_xydata() for axes in ax.figure.axes for line in axes.lines}


def sheet_of(ax):
    return np.ma.filled(ax.images[0].get_array(), np.nan)


def test_learning_curve():
    mlp = small(learning_rate="cosine", learning_rate_init=0.1, max_iter=20, early_stopping=True)
    _, ax = plt.subplots()
    assert plot.learning_curve(make_pipeline(StandardScaler(), mlp).fit(X, y), ax=ax) is ax
    ax.figure.canvas.draw()
    lines = lines_of(ax)
    assert lines["Training"].tolist() == [[i, v] for i, v in enumerate(mlp.loss_curve_, 1)]
    assert_array_equal(lines["Validation"][:, 1], mlp.validation_loss_curve_)
    assert_array_equal(lines["Learning rate"][:, 1], mlp.learning_rate_curve_)
    assert lines["Epoch kept"][0, 0] == mlp.best_epoch_


def test_learning_curve_with_validation_from_a_later_call():
    mlp = small(warm_start=True).fit(X, y)
    assert lines_of(plot.learning_curve(mlp)).keys() == {"Training", "Learning rate"}
    lines = lines_of(plot.learning_curve(mlp.fit(X, y, X_val=X, y_val=y)))
    assert lines["Validation"][:, 0].tolist() == [4, 5, 6]


def test_explained_variance_marks_the_cut():
    cut = PCA(0.75).fit(X)
    label = f"{cut.n_components_} components: {cut.explained_variance_ratio_.sum():.1%}"
    assert label in lines_of(plot.explained_variance(small(preprocess=PCA(0.75)).fit(X, y)))
    lines = lines_of(plot.explained_variance(PCA().fit(X), fraction=0.75))
    assert lines[label][-1, 0] == cut.n_components_
    assert lines["Running total"][-1] == pytest.approx([20, 1])


@pytest.mark.parametrize("model", [PCA(), ZCA(), small()], ids=["PCA", "ZCA", "MLP"])
def test_components(model):
    model.fit(X, y)
    second = model.coefs_[0][:, 1] if hasattr(model, "coefs_") else model.components_[1]
    sheet = sheet_of(plot.components(model, (4, 5), count=8))
    assert sheet.shape == (2 * 5 - 1, 4 * 6 - 1)
    assert_allclose(2 * sheet[:4, 6:11].ravel() - 1, second / np.abs(second).max(), atol=1e-6)


def test_components_know_the_shape_of_a_cropped_stack():
    model = small(augment=RandomCrop(4, 3), preprocess=PCA(2)).fit(*images(shape=(6, 5, 3)))
    assert sheet_of(plot.components(model)).shape == (4, 7, 3)
    assert sheet_of(plot.components(make_pipeline(model))).shape == (4, 7, 3)


@pytest.mark.parametrize("shape", [(6, 5), (6, 5, 1), (6, 5, 3)])
@pytest.mark.parametrize("as_floats", [False, True])
def test_augmentations(shape, as_floats):
    X, _ = images(shape=shape)
    ax = plot.augmentations(Flip(p=1), X / 255 if as_floats else X, count=2, draws=3)
    sheet, second = sheet_of(ax), X[1].squeeze() / 255
    assert sheet.shape[:2] == (13, 23)
    assert_allclose(sheet[7:, :5], second, atol=1e-6)
    assert_allclose(sheet[7:, 18:], second[:, ::-1], atol=1e-6)


def test_draws_differ_and_crops_are_centred():
    X, _ = images()
    sheet = sheet_of(plot.augmentations(GaussianNoise(), X, count=1, draws=2, seed=0))
    assert (sheet[:, 6:11] != sheet[:, 12:]).any()
    sheet = sheet_of(plot.augmentations(RandomCrop(4, 3, p=0), X, count=1, draws=1))
    assert_array_equal(sheet[1:5, 7:10], sheet[1:5, 1:4])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: plot.learning_curve(small()), "fitted"),
        (lambda: plot.learning_curve(small(solver="lbfgs").fit(X, y)), "mini-batch"),
        (lambda: plot.explained_variance(StandardScaler().fit(X)), "PCA"),
        (lambda: plot.explained_variance(PCA(2).fit(X), fraction=0.9), "explain only"),
        (lambda: plot.components(PCA().fit(X)), "image_shape"),
        (lambda: plot.components(PCA().fit(X), (2, 5, 2)), "channels"),
        (lambda: plot.augmentations(Flip(), X), "shape"),
        (lambda: plot.augmentations(Flip(), images()[0], draws=0), "draws"),
    ],
)
def test_bad_input_opens_no_figure(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
    assert not plt.get_fignums()


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        plot.explained_variance(PCA().fit(X))
