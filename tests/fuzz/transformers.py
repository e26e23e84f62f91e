"""Scenarios for the scalers, PCA and ZCA."""

import numpy as np
import reference_preprocessing as twins
from pca_routes import ROUTES, taking
from scipy import sparse

from fastnn import PCA, ZCA, MeanSubtractor, MinMaxScaler, StandardScaler
from fuzz.case import NOT_NUMBERS, assert_close, load


def refuse_parameter(case, model, *data):
    name = case.pick(*model._rules)
    kept = getattr(model, name)
    setattr(model, name, case.pick(*NOT_NUMBERS[:-1]))
    case.invalid(model.fit, *data)
    setattr(model, name, kept)


def scalers(case):
    X = case.numbers(case.size(2, 400), case.size(1, 140), digits=30)
    if X.dtype.kind == "f" and case.chance(0.3):
        X[1:][case.rng.random(X[1:].shape) < 0.2] = np.nan
    exact, held = X.astype(float), case.held
    _, mean, squares, low, high = twins.moments(exact)
    if case.chance(0.15) and X.dtype in ("f4", "f8", "i4"):
        model, held = StandardScaler(with_mean=False), case.csr
    else:
        min_max = MinMaxScaler(case.pick((0, 1), (-1, 1)), clip=case.chance())
        model = case.pick(StandardScaler(), min_max, MeanSubtractor())
    if hasattr(model, "partial_fit") and case.chance():
        for part in np.split(X, [case.size(1, len(X) - 1)]):
            case.valid(model.partial_fit, held(part))
    else:
        case.valid(model.fit, held(X))
    if isinstance(model, StandardScaler):
        deviations = np.sqrt(squares / np.isfinite(exact).sum(axis=0))
        expected = (exact - mean * model.with_mean) / np.where(squares > 0, deviations, 1)
    elif isinstance(model, MinMaxScaler):
        start, stop = model.feature_range
        expected = (exact - low) / np.where(high > low, high - low, 1) * (stop - start) + start
    else:
        expected = exact - mean
    size = np.nanmax(abs(expected), axis=0) + 1e-9 * abs(mean) * isinstance(model, MeanSubtractor)
    for _ in range(4):
        count = case.pick(case.size(1, len(X)), len(X))
        result = case.valid(model.transform, held(X[:count]))
        back = case.valid(model.inverse_transform, result)
        if sparse.issparse(result):
            result, back = result.toarray(), back.toarray()
        assert result.dtype == np.result_type(X.dtype, np.float32) or X.dtype.itemsize > 8
        assert_close(result, expected[:count], 1e-6 * size + 1e-44)
        assert_close(
            back, exact[:count], 1e-6 * np.maximum(abs(low), abs(high)) + 1e-7 * (low == 0)
        )
    method = getattr(model, case.pick("transform", "partial_fit"), model.transform)
    case.invalid(method, case.bad_table(exact, allows_nan=True))
    refuse_parameter(case, model, X)


def image_means(case):
    X = case.numbers(case.size(), case.size(1, 9), case.size(1, 9), *case.pick((), (3,)), digits=30)
    per, axes = case.pick(("feature", 0), ("global", None), ("channel", (0, 1, 2)))
    model, exact = case.valid(MeanSubtractor(per).fit, case.held(X)), X.astype(float)
    result, tolerance = case.valid(model.transform, case.held(X)), 1e-6 * abs(exact).max()
    assert_close(result, exact - exact.mean(axis=axes), tolerance)
    assert_close(case.valid(model.inverse_transform, case.held(result)), exact, tolerance)
    case.invalid(case.pick(model.fit, model.transform), case.pick(X[:0], X[..., None, None]))


def decompositions(case):
    X = case.numbers(case.size(2, 200), case.size(1, 40), digits=25)
    solver = case.pick("auto", "auto", "full", "covariance_eigh", "arpack", "randomized")
    count, exact, held = case.size(1, min(X.shape)), X.astype(float), case.held
    model = PCA(count, whiten=case.chance(), svd_solver=solver, random_state=0)
    if case.chance(0.25) or (solver == "arpack" and count == min(X.shape)):
        model = ZCA()
    elif solver in ("auto", "arpack") and X.dtype in ("f4", "f8", "i4") and case.chance():
        held = case.csr
    if isinstance(model, PCA) and solver == "auto" and case.chance(0.3):
        for part in np.split(X, [case.size(1, len(X) - 1)]):
            case.valid(model.partial_fit, held(part))
    else:
        case.valid(model.fit, held(X))

    # Tied variances leave the axes open, so they are checked by what they must satisfy.
    centred, axes, variances = twins.centred(exact), model.components_, model.explained_variance_
    true = np.linalg.svd(centred, compute_uv=False) ** 2 / (len(X) - 1)
    eps = np.finfo(X.dtype).eps if X.dtype.kind == "f" else 0
    noise = float(100 * eps**2 * np.max(exact**2)) + 1e-10 * true[0]
    scores = centred @ axes.T
    assert_close(variances, true[: len(axes)], 1e-3 * variances + noise)
    assert_close(axes @ axes.T, np.eye(len(axes)), 1e-6)
    assert_close(scores.T @ scores / (len(X) - 1), np.diag(variances), 1e-6 * true[0] + noise)
    projected = scores @ axes
    if getattr(model, "whiten", True):
        projected = (scores * (variances > 0)) @ axes
        scores = scores / np.sqrt(np.where(variances > 0, variances, np.inf))
    expected = scores @ axes if isinstance(model, ZCA) else scores
    if case.chance(0.3):
        model.components_ = np.asfortranarray(axes)
    for _ in range(4):
        count = case.pick(case.size(1, len(X)), len(X))
        result = case.valid(model.transform, held(X[:count]))
        assert_close(result, expected[:count], 1e-5 * abs(expected).max(initial=0) + 1e-44)
        back = case.valid(model.inverse_transform, case.held(result))
        assert_close(back, projected[:count] + exact.mean(axis=0), 1e-5 * abs(exact).max())
    case.invalid(model.transform, case.bad_table(exact))
    case.invalid(model.fit, case.pick(exact * np.nan, exact[:0], case.broken_sparse(X.shape)))
    refuse_parameter(case, model, X)


def pca_routes(case):
    """The routes for large data, on data that is just large enough for each of them."""
    rows, width = case.random.randint(70, 700), case.random.randint(70, 220)
    rows, width = case.pick((rows, width), (width, rows))
    X = case.floats(rows, width) * np.arange(1, width + 1, dtype="f4") ** -case.pick(0, 0.5, 2)
    X *= case.rng.random(X.shape) < case.pick(0.015, 0.4, 1, 1)
    X = X.astype(case.pick("f4", "f4", "f8"))
    count = case.pick(case.size(1, 12), case.size(1, 70))
    model = PCA(count, whiten=True, n_oversamples=case.pick(1, 10))
    with taking(case.pick(*ROUTES)):
        white = case.valid(model.fit_transform, case.pick(case.held, case.csr)(X))
        case.invalid(model.fit, X * np.nan)
    true = twins.principal_axes(X)[0][:count]
    kept = true > 1e-12 * true[0]
    assert_close(model.explained_variance_[kept], true[kept], 1e-3 * true[kept])
    assert_close(twins.covariance(white[:, kept]), np.eye(kept.sum()), 1e-3)
    for row in case.rng.integers(rows, size=6):
        assert_close(case.valid(model.transform, X[[row]])[0, kept], white[row, kept], 1e-2)


def damaged_transformers(case):
    X = case.floats(case.size(2), case.size(1, 20))
    model = case.pick(StandardScaler, MinMaxScaler, MeanSubtractor, PCA, ZCA)()
    learn = case.pick("fit", "partial_fit") if hasattr(model, "partial_fit") else "fit"
    result = case.valid(getattr(model, learn), X).transform(X)
    for _ in range(4):
        loaded = case.damaged(load, type(model), case.damage(model.__getstate__()))
        if loaded is not None:
            case.damaged(loaded.transform, X)
            case.damaged(loaded.inverse_transform, result)
            case.damaged(getattr(loaded, learn, loaded.fit), X)
