import importlib
import os
import pickle
import sys
import time
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
import psutil
import pytest
from dask_problems import in_blocks, mlp, reordered
from distributed import Client, LocalCluster
from problems import accuracy_monitor, bits, images, problem
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from fastnn import (
    PCA,
    ZCA,
    MeanSubtractor,
    MinMaxScaler,
    MLPClassifier,
    MLPRegressor,
    StandardScaler,
    distributed,
)
from fastnn._core.runtime.team import max_threads
from fastnn.augment import Shift
from fastnn.distributed import _local_sgd, _replicas, _shuffle
from fastnn.preprocessing._moments import moments_of

ANY_PORT = {"dashboard_address": "127.0.0.1:0"}  # for the scheduler's health routes
PATIENCE = 300  # seconds


def fit(model, X, y, **options):
    options = {"replicas": 2, "rounds_per_epoch": 3} | options
    return distributed.fit(model, in_blocks(X), y, **options)


@pytest.fixture(scope="module")
def cluster():
    """Dask's own timeouts stay, since a busy machine would run into shorter ones."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["preload"] = ["fastnn.distributed"]  # or a worker is deaf while its first task imports
    with (
        mock.patch.dict(os.environ),  # Dask sets OMP_NUM_THREADS=1 here, for its workers
        dask.config.set({"distributed.scheduler.work-stealing": False}),  # tasks are counted
        LocalCluster(n_workers=2, scheduler_kwargs=ANY_PORT, **options) as made,
    ):
        yield made


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(2, PATIENCE)
        yield connected
        connected.wait_for_workers(2, PATIENCE)  # so that no worker is closed while it starts


@pytest.mark.parametrize(
    "transformer",
    [
        StandardScaler(),
        MinMaxScaler((-1, 1)),
        MeanSubtractor(per="global"),
        PCA(0.8, whiten=True),
        ZCA(),
        make_pipeline(StandardScaler(), "passthrough", make_pipeline(PCA(3))),
    ],
    ids=repr,
)
def test_transformers_equal_one_machine(transformer):
    X = problem(rows=500, features=8)[0] * np.arange(1, 9) + 1e6
    blocks = da.from_array(X, chunks=((1, 0, 200, 99, 50, 50, 100), (3, 5)))
    found = distributed.transform(distributed.fit(clone(transformer), blocks), blocks)
    expected = clone(transformer).fit_transform(X)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found.compute(), expected, atol=2e-4)


def test_channel_means_of_images():
    X, _ = images(30, (4, 5, 3))
    centre = distributed.fit(MeanSubtractor(per="channel"), in_blocks(X, 7))
    found = distributed.transform(centre, in_blocks(X, 7)).compute()
    np.testing.assert_allclose(found, X - X.mean(axis=(0, 1, 2)), atol=1e-4)


def test_fit_reads_each_block_once_and_transform_none():
    X, reads = problem(rows=1000)[0], []
    blocks = in_blocks(X).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    pca = distributed.fit(PCA(4), blocks)
    lazy, expected = distributed.transform(pca, blocks), pca.transform(X)
    assert len(reads) == 4
    pca.fit(2 * X + 1)
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-5)


def test_copy_false_leaves_the_blocks():
    X = problem()[0]
    blocks = in_blocks(X + 0).persist()
    distributed.transform(distributed.fit(MinMaxScaler(copy=False), blocks), blocks).compute()
    np.testing.assert_array_equal(blocks.compute(), X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_copy_false_in_preprocess_leaves_the_shards(form):
    X, y = problem(rows=600)
    scalers = (StandardScaler(with_mean=False, copy=copy) for copy in (True, False))
    models = [fit(mlp(preprocess=s, early_stopping=True), form(5 * X), y) for s in scalers]
    assert models[0].validation_loss_curve_ == models[1].validation_loss_curve_


def test_a_frame_in_memory():
    X, _ = problem()
    found = distributed.fit(StandardScaler(), pd.DataFrame(X))
    np.testing.assert_allclose(found.mean_, X.mean(axis=0), atol=1e-6)


def test_unknown_chunk_sizes():
    X, y = problem(rows=2000)
    keep = in_blocks(X)[:, 0] > 0
    model = make_pipeline(StandardScaler(), mlp())
    distributed.fit(model, in_blocks(X)[keep], in_blocks(y)[keep])
    assert model[-1].t_ == 6 * keep.sum().compute()
    predicted = distributed.predict(model, in_blocks(X)[keep]).compute()
    assert np.mean(predicted == y[X[:, 0] > 0]) > 0.9


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("classes", {"batch_norm": True, "dropout": 0.1}),
        ("classes", {"solver": "sgd", "learning_rate": "cosine", "learning_rate_init": "auto"}),
        ("classes", {"solver": "natural"}),
        ("classes", {"solver": "sparse_adam"}),
        ("classes", {"solver": "hogwild", "learning_rate_init": 0.3}),
        ("classes", {"preprocess": StandardScaler(), "early_stopping": True}),
        ("classes", {"shuffle": False}),
        ("binary", {}),
        ("multilabel", {}),
        ("number", {"early_stopping": True}),
        ("numbers", {}),
    ],
)
def test_sorted_rows_train_as_on_one_machine(kind, options):
    X, y = problem(kind, rows=3000, features=10)
    order = np.argsort(y.reshape(3000, -1)[:, 0], kind="stable")
    model = mlp(MLPRegressor if "number" in kind else MLPClassifier, **options)
    with threadpool_limits(1):  # on more, Hogwild's steps vary from run to run
        alone = clone(model).fit(X, y)
        fit(model.set_params(max_iter=12), X[order], y[order])
    assert model.score(X, y) > alone.score(X, y) - 0.02
    assert model.t_ == model.n_iter_ * alone.t_ / alone.n_iter_
    np.testing.assert_array_equal(distributed.predict(model, in_blocks(X)), model.predict(X))


@pytest.mark.parametrize(("shards", "held_shards"), [(1, 0), (3, 0), (10, 2)])
def test_each_row_is_dealt_once_and_each_shard_is_mixed(shards, held_shards, monkeypatch):
    monkeypatch.setattr(_shuffle, "BRANCHES", 3)
    rows = da.arange(1001, chunks=((1, 0, 300, *[100] * 7),))
    deal = _shuffle.ShardLayout(1001, 100 * held_shards, shards, held_shards, seed=0)
    dealt = [_shuffle.shard_of(*part) for part in dask.compute(*deal.pieces(rows, -rows, None))]
    assert [len(X) for X, _, _ in dealt] == deal.sizes() + [100] * held_shards
    assert sorted(np.concatenate([X for X, _, _ in dealt])) == list(range(1001))
    for X, y, weights in dealt:
        assert weights is None and (y == -X).all()
        assert abs(X.mean() - 500) < 40


def test_a_round_averages_by_rows_and_pools_batch_norm():
    rng = np.random.default_rng(0)
    parts = [rng.normal(centre, size=(rows, 3)) for centre, rows in ((0, 10), (5, 30), (-2, 60))]

    def replica(rows):
        mean = rows.mean(axis=0)
        arrays = {"coefs_": [mean], "bn_means_": [mean], "bn_variances_": [rows.var(axis=0)]}
        return _replicas.Replica(len(rows), mean[0], (1, 1), arrays, [{"coefs_": [2 * mean]}])

    found = replica(parts[0]).merge(replica(parts[1])).merge(replica(parts[2]))
    expected = replica(np.vstack(parts))
    for name, arrays in expected.arrays.items():
        np.testing.assert_allclose(found.arrays[name], arrays)
    np.testing.assert_allclose(found.solver_state[0]["coefs_"], expected.solver_state[0]["coefs_"])
    assert found.loss == pytest.approx(expected.loss)


def test_rare_string_classes_and_balanced_weights():
    X, y = problem(rows=2000)
    labels = np.array(["a", "bb", "ccc", "d"])[y]
    labels[-1] = "one"
    model = fit(mlp(class_weight="balanced", max_iter=1), X, labels)
    alone = clone(model).fit(X, labels)
    np.testing.assert_array_equal(model.classes_, alone.classes_)
    by_label = dict(
        zip(alone.classes_, 400 / np.unique(labels, return_counts=True)[1], strict=True)
    )
    assert bits(model) == bits(fit(mlp(class_weight=by_label, max_iter=1), X, labels))
    probabilities = distributed.predict_proba(model, in_blocks(X))
    assert probabilities.shape == (2000, 5)
    np.testing.assert_array_equal(probabilities.compute(), model.predict_proba(X))


def test_sample_weights_follow_their_rows():
    X, y = problem("binary", rows=3000, features=5)
    lies = np.arange(3000) >= 1000
    model = fit(mlp(), X, y ^ lies, sample_weight=in_blocks(~lies, 700))
    assert model.score(X, y) > 0.95


def test_sparse_blocks():
    X, y = problem(rows=2000, features=40, density=0.05)
    model = make_pipeline(StandardScaler(with_mean=False), mlp())
    dense = fit(clone(model), X, y)
    fit(model, sparse.csr_array(X), y)
    found = distributed.predict_proba(model, in_blocks(sparse.csr_array(X))).compute()
    np.testing.assert_allclose(found, dense.predict_proba(X), atol=0.01)


def test_augmented_images_with_preprocess():
    X = np.random.default_rng(0).integers(128, size=(800, 6, 6), dtype=np.uint8)
    y = np.arange(800) // 400
    X[y == 1, 2:4] += 100
    model = fit(mlp(augment=Shift(x=(-1, 1), y=0), preprocess=PCA(5)), X, y)
    np.testing.assert_allclose(model.preprocess_.mean_, X.mean(0).ravel() / 255, rtol=1e-5)
    assert np.mean(distributed.predict(model, in_blocks(X)).compute() == y) > 0.95


@pytest.mark.parametrize("per", ["feature", "channel"])
def test_preprocess_gets_stacks_as_on_one_machine(per):
    X, y = images(400, (6, 5, 3))
    model = mlp(preprocess=MeanSubtractor(per=per))
    found, expected = fit(clone(model), X, y), model.fit(X, y)
    np.testing.assert_allclose(found.preprocess_.mean_, expected.preprocess_.mean_, strict=True)
    assert found.score(X, y) > 0.95


def test_the_result_is_an_ordinary_model():
    X, y = problem(rows=1000)
    model = fit(mlp(learning_rate="invscaling", solver="sgd", power_t=0.1), X, y)
    assert model.learning_rate_curve_ == clone(model).fit(X, y).learning_rate_curve_
    stored = pickle.dumps(model)
    assert b"dask" not in stored
    assert pickle.loads(stored).partial_fit(X, y).loss_ < model.loss_
    assert fit(model.set_params(warm_start=True), X, y).loss_curve_[6] < model.loss_curve_[5]


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (mlp(solver="lbfgs"), {}, ValueError, "solver='lbfgs'.*distributed.fit"),
        (mlp(batch_size="full"), {}, ValueError, "batch_size='full'.*distributed.fit"),
        (PCA(svd_solver="full"), {}, ValueError, "svd_solver='full'.*distributed.fit"),
        (mlp(alpha=-1), {}, ValueError, "alpha"),
        (mlp(), {"replicas": 0}, ValueError, "replicas"),
        (mlp(), {"y": None}, ValueError, "requires y"),
        (mlp(), {"y": np.zeros(7)}, ValueError, "300 rows, but y"),
        (mlp(), {"y": 1}, ValueError, "300 rows, but y"),
        (mlp(), {"y": np.linspace(0, 1, 300)}, ValueError, "Unknown label type"),
        (mlp(), {"sample_weight": np.zeros(300)}, ValueError, "zero"),
        (mlp(), {"X": da.zeros(300)}, ValueError, "shape"),
        (mlp(), {"X": da.zeros((0, 2)), "y": []}, ValueError, "0 rows"),
        (PCA(), {"X": da.zeros((0, 2))}, ValueError, "no rows"),
        (PCA(), {"sample_weight": np.ones(300)}, ValueError, "sample_weight"),
        (make_pipeline(PCA(), Ridge()), {}, TypeError, "Ridge"),
        (make_pipeline(mlp(), PCA()), {}, TypeError, "last step"),
    ],
)
def test_refusals(model, options, error, message):
    X, y = problem()
    with pytest.raises(error, match=message):
        distributed.fit(model, **{"X": in_blocks(X), "y": y} | options)


def test_failures_leave_the_model():
    X, y = problem("number", rows=1000)
    model = fit(mlp(MLPRegressor, solver="sgd"), X, y)
    before, bad = bits(model), X.copy()
    bad[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        fit(model, bad, y)
    with pytest.raises(ValueError, match="diverged in epoch 1"):
        fit(model.set_params(learning_rate_init=1e3), X, y)
    assert bits(model) == before
    with pytest.raises(NotFittedError):
        distributed.predict(mlp(), in_blocks(X))
    with pytest.raises(ValueError, match="features"):
        distributed.predict(model, in_blocks(X[:, 1:]))


def test_a_failure_leaves_the_earlier_steps():
    X, y = problem()
    model = fit(make_pipeline(StandardScaler(), mlp(max_iter=1)), X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="300 rows, but y"):
        fit(model, X + 1, y[1:])
    np.testing.assert_array_equal(model.predict_proba(X), before)


def test_a_failed_warm_start_leaves_the_model():
    X, y = problem("number", rows=1000)
    model = fit(mlp(MLPRegressor, solver="sgd", warm_start=True, max_iter=2), X, y)
    with pytest.raises(ValueError, match="diverged in epoch 2"):
        fit(model.set_params(learning_rate=lambda epoch: (0.01, 1e3)[epoch]), X, y)
    assert len(model.loss_curve_) == len(model.learning_rate_curve_) == 2
    with pytest.raises(ValueError, match="preprocess cannot be added"):
        fit(model.set_params(preprocess=StandardScaler()), X, y)


def test_tasks_keep_to_their_share_of_threads(monkeypatch):
    seen, one_pass = set(), _local_sgd.Engine.train_epoch

    def watched_moments(scaler, X):
        seen.add(("block", max_threads()))
        return moments_of(X)

    def watched_pass(*arguments):
        seen.add(("replica", max_threads()))
        return one_pass(*arguments)

    monkeypatch.setattr("fastnn.distributed.block_moments", watched_moments)
    monkeypatch.setattr(_local_sgd.Engine, "train_epoch", watched_pass)
    monkeypatch.setattr(_local_sgd, "max_threads", lambda: 6)
    fit(make_pipeline(StandardScaler(), mlp(max_iter=1)), *problem(rows=1000))
    assert seen == {("block", 1), ("replica", 3)}


def test_missing_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask", None)
    monkeypatch.delitem(sys.modules, "fastnn.distributed._tasks")
    with pytest.raises(ImportError, match=r'pip install "\.\[dask\]"'):
        importlib.import_module("fastnn.distributed._tasks")


def on_cluster_and_locally(model):
    X, y = problem(rows=2000)
    found = distributed.fit(clone(model), in_blocks(X), in_blocks(y), rounds_per_epoch=2)
    for pipeline in (found, model):
        pipeline[-1].set_params(learning_rate="constant")
    with dask.config.set(scheduler="threads"):
        expected = fit(model, X, y, rounds_per_epoch=2)
    assert bits(found[-1]) == bits(expected[-1])
    np.testing.assert_array_equal(distributed.predict(found, in_blocks(X)), expected.predict(X))


def test_cluster_equals_the_local_scheduler(client):
    on_cluster_and_locally(make_pipeline(PCA(10), mlp(batch_norm=True, dropout=0.1, max_iter=2)))
    counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(counts.values()) >= 4


def test_a_killed_worker_changes_nothing(client):
    address, pid = client.run(os.getpid).popitem()

    def rate(epoch):
        if epoch == 2:
            psutil.Process(pid).kill()
            # Until the scheduler knows, a task could spend 30 s on a call to the dead worker.
            deadline = time.monotonic() + PATIENCE
            while address in client.nthreads() and time.monotonic() < deadline:
                time.sleep(0.01)
        return 0.01

    on_cluster_and_locally(make_pipeline(PCA(10), mlp(dropout=0.1, learning_rate=rate, max_iter=4)))
    assert address not in client.nthreads()


def test_standardize_counts_all_training_rows_and_gives_raw_weights():
    X, y = problem("number", rows=2000)
    X, y, weights = 100 * X.astype(float) + 1e7, 1e3 * y + 5e4, np.arange(2000) % 3
    model = MLPRegressor(batch_size=20, max_iter=5, learning_rate_init=0.01, random_state=0)
    default = distributed.fit(clone(model), in_blocks(X), y, sample_weight=weights, replicas=2)
    assert default.score(X, y) > 0.95
    model.set_params(standardize=True)  # "auto" looks at a sample, which differs on Dask
    model = distributed.fit(model, in_blocks(X), y, sample_weight=weights, replicas=2)
    alone = clone(model).fit(X, y, weights)
    for ours, its in zip(model._network.scaling[:2], alone._network.scaling[:2], strict=True):
        np.testing.assert_allclose(ours[:2], its[:2], rtol=1e-9)
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize("scoring", [None, "loss", "neg_mean_absolute_error"])
@pytest.mark.parametrize("loss", ["huber", "quantile", "gamma", "tweedie"])
def test_each_loss_with_early_stopping(loss, scoring):
    X, score = problem("number", rows=1000, features=4)
    model = MLPRegressor(loss, batch_size=20, max_iter=3, early_stopping=True, scoring=scoring)
    model.set_params(learning_rate_init=0.02, random_state=0, weight_decay=0.01)
    distributed.fit(model, in_blocks(X), 50 * np.exp(score / 2), replicas=2, rounds_per_epoch=2)
    assert model.score(X, 50 * np.exp(score / 2)) > 0.85
    assert (model.best_validation_score_ > 0.8) == (scoring is None)


def test_ctrl_c_keeps_the_epochs_and_their_scaler():
    def rate(epoch):
        if epoch == 2:
            raise KeyboardInterrupt
        return 0.01

    X, y = problem(rows=1000)
    model = make_pipeline(StandardScaler(), mlp(learning_rate=rate, max_iter=9))
    with pytest.raises(KeyboardInterrupt):
        distributed.fit(model, in_blocks(X), y)
    assert model[-1].n_iter_ == 2 and model.score(X, y) > 0.7


def test_scikit_learns_callbacks_are_called():
    monitor, scores = accuracy_monitor()
    X, y = problem(rows=500)
    model = fit(mlp(max_iter=2).set_callbacks(monitor), X, y)
    assert len(scores()) == 3 and model.score(X, y) in scores()


@pytest.mark.parametrize("how", ["merge", "shuffle"])
def test_rows_keep_their_targets_on_a_cluster(how, client):
    frame, model = reordered(how), make_pipeline(StandardScaler(), mlp(MLPRegressor))
    distributed.fit(model, frame[["a", "b"]], frame.y, rounds_per_epoch=1)
    rows = frame.compute()
    assert model.score(rows[["a", "b"]], rows.y) > 0.95
    with pytest.raises(ValueError, match="persist"):
        distributed.fit(model, frame[["a", "b"]].values, frame.y.values)
