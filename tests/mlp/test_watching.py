"""`scoring`, callbacks, Ctrl-C, and the epoch that early stopping keeps."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import accuracy_monitor, bits, problem, real_table, small
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from fastnn import PCA, MLPClassifier, StandardScaler
from fastnn.mlp._training.engine import Engine

X, y = problem()
X_VAL, Y_VAL = problem(rows=400)[0][300:], np.arange(100) % 4
BUSY = {"batch_norm": True, "dropout": 0.2, "learning_rate": "cosine", "preprocess": PCA(9)}


@pytest.mark.parametrize("options", [BUSY, BUSY | {"early_stopping": True}, {"solver": "lbfgs"}])
def test_watching_changes_no_bit(options):
    seen = []

    def watch(model):
        seen.append(pickle.loads(pickle.dumps(model)))
        model.coefs_[0][:] = 0
        model.set_params(warm_start=True, max_iter=1).fit(X, y)

    model = small(max_iter=5, **options).fit(X, y, callback=watch)
    want = small(max_iter=5, **options).fit(X, y)
    assert bits(model) == bits(want) and model.loss_ == want.loss_
    assert [each.n_iter_ for each in seen] == [1, 2, 3, 4, 5]
    assert bits(seen[(getattr(model, "best_epoch_", 0) or 5) - 1]) == bits(model)


def test_a_checkpoint_is_the_model_of_its_epoch_and_trains_on():
    seen = []
    whole = small(max_iter=4, dropout=0.2).fit(100 * X, y, callback=seen.append)
    assert bits(seen[1]) == bits(small(max_iter=2, dropout=0.2).fit(100 * X, y))
    assert seen[1].loss_curve_ == whole.loss_curve_[:2]
    assert seen[1].partial_fit(100 * X, y).loss_ < whole.loss_curve_[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_true_result_stops_training(solver):
    model = small(solver=solver, max_iter=50).fit(X, y, callback=lambda model: model.n_iter_ == 3)
    assert model.n_iter_ == 3


def test_a_callback_that_raises_leaves_the_model_as_it_was():
    def fail(model):
        if model.n_iter_ == 2:
            raise OSError("The disk is full.")

    model = small(warm_start=True, dropout=0.1).fit(X, y)
    before = pickle.dumps(model)
    with pytest.raises(OSError, match="disk"):
        model.fit(X, y, callback=fail)
    assert pickle.dumps(model) == before
    with pytest.raises(ValueError, match="callback"):
        model.fit(X, y, callback="print")


def test_scikit_learns_callbacks():
    monitor, scores = accuracy_monitor()
    model = small(max_iter=4).set_callbacks(monitor)
    seen = []
    make_pipeline(StandardScaler(), model).fit(X, y, mlpclassifier__callback=seen.append)
    rows = StandardScaler().fit_transform(X)
    assert scores() == sorted(each.score(rows, y) for each in (*seen, model))
    assert bits(model) == bits(small(max_iter=4).fit(rows, y))
    assert not [name for name in vars(seen[0]) if "callback" in name]


@pytest.mark.parametrize("routing", [False, True])
def test_scikit_learns_callbacks_beside_a_validation_set(routing):
    with config_context(enable_metadata_routing=routing):
        monitor, scores = accuracy_monitor()
        small().set_callbacks(monitor).fit(X, y, X_val=X, y_val=y)
    assert len(scores()) == 4


def test_scikit_learns_callbacks_stop_and_fail():
    class Stopper(pytest.importorskip("sklearn.callback").FitCallback):
        fails = False

        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context): ...
        def on_fit_task_end(self, estimator, context, *, fitted_estimator):
            if self.fails and context.task_name == "fit":
                raise OSError
            return fitted_estimator.n_iter_ == 2

    stopper = Stopper()
    model = small(max_iter=9).set_callbacks(stopper).fit(X, y)
    assert model.n_iter_ == 2
    before, stopper.fails = bits(model), True
    with pytest.raises(OSError):
        model.fit(X[:99], y[:99])
    assert bits(model) == before


@pytest.mark.parametrize("scoring", ["neg_log_loss", get_scorer("f1_macro"), "loss"])
def test_scoring_fills_the_scores_and_picks_the_epoch(scoring):
    seen, weights = [], np.arange(100) % 3
    model = small(scoring=scoring, early_stopping=True, max_iter=9, learning_rate_init=0.03)
    model.fit(X, y, X_val=X_VAL, y_val=Y_VAL, sample_weight_val=weights, callback=seen.append)
    scorer = get_scorer("neg_log_loss" if scoring == "loss" else scoring)
    want = [scorer(each, X_VAL, Y_VAL, sample_weight=weights) for each in seen]
    assert_allclose(model.validation_scores_, want, rtol=1e-5)
    assert model.best_epoch_ == np.argmax(want) + 1
    assert bits(model) == bits(seen[np.argmax(want)])
    model.set_params(early_stopping=False).fit(X, y, X_val=X_VAL, y_val=Y_VAL)
    assert (len(model.validation_scores_), model.best_epoch_) == (9, None)


@pytest.mark.parametrize("held", [np.asarray, list])
@pytest.mark.parametrize("weights", [None, 2, [1, 2, 3] * 100])
def test_a_scorer_gets_the_held_out_rows_as_the_user_passed_them(held, weights):
    labels = np.array(list("abcd"))[y]
    model = small(early_stopping=True, max_iter=5).fit(100 * X, labels, weights)
    scored = clone(model).set_params(scoring="accuracy").fit(held(100 * X), held(labels), weights)
    assert scored.validation_scores_ == pytest.approx(model.validation_scores_)


@pytest.mark.parametrize("scoring", ["acuracy", 3, lambda *_: np.nan])
def test_a_bad_scoring_is_named(scoring):
    with pytest.raises(ValueError, match="scoring"):
        small(scoring=scoring, early_stopping=True).fit(X, y)


@pytest.mark.parametrize(
    "table", [("modeldata", "lending_club", "Class"), ("ISLR", "Caravan", "Purchase")]
)
def test_early_stopping_keeps_learning_while_accuracy_is_flat(table):
    X, X_test, y, y_test = real_table(*table)

    def auc(**options):
        mlp = MLPClassifier(early_stopping=True, **options)
        model = make_pipeline(StandardScaler(), mlp).fit(X, y)
        return roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])

    for seed in range(3):
        assert auc(random_state=seed) > max(0.65, auc(random_state=seed, scoring="loss") - 0.02)


def ctrl_c_in(epoch):
    def rate(number):
        if number == epoch:
            raise KeyboardInterrupt
        return 0.01

    return rate


def test_ctrl_c_keeps_the_finished_epochs_and_reaches_the_caller():
    model = small(learning_rate=ctrl_c_in(2), max_iter=9)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    want = small(learning_rate_init=0.01, max_iter=2).fit(X, y)
    assert (bits(model), model.loss_curve_) == (bits(want), want.loss_curve_)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X, y)
    assert (bits(model), model.loss_curve_) == (bits(want), want.loss_curve_)


def test_ctrl_c_stops_a_search():
    search = GridSearchCV(small(learning_rate=ctrl_c_in(1)), {"alpha": [0, 1]})
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, y)
    assert not hasattr(search, "best_params_")


def test_ctrl_c_within_an_epoch_drops_its_steps(monkeypatch):
    train_epoch = Engine.train_epoch

    def interrupted(engine, feed, rate):
        loss = train_epoch(engine, feed, rate)
        if engine.state.n_iter == 2:
            raise KeyboardInterrupt
        return loss

    want, model = small(max_iter=2).fit(X, y), small(max_iter=9)
    monkeypatch.setattr(Engine, "train_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert bits(model) == bits(want)


def test_a_scorer_in_tiny_units_does_not_stop_training_early():
    X, y = problem("number")
    model = small("number", early_stopping=True, scoring="neg_mean_squared_error", max_iter=40)
    assert model.fit(X, 1e-3 * y).n_iter_ == 40
    flat = clone(model).set_params(scoring=lambda *_: 0).fit(X, y)
    assert flat.best_epoch_ == np.argmin(flat.validation_loss_curve_) + 1 > 30


def test_a_callback_that_is_an_empty_list_is_called():
    class Losses(list):
        def __call__(self, model):
            self.append(model.loss_)

    model = small().fit(*problem(), callback=(losses := Losses()))
    assert losses == model.loss_curve_


def test_lbfgs_leaves_no_best_epoch_of_an_earlier_fit():
    model = small(early_stopping=True, warm_start=True).fit(*problem())
    model.set_params(solver="lbfgs", early_stopping=False).fit(*problem())
    assert not {"best_epoch_", "best_validation_score_"} & vars(model).keys()


def test_a_callback_may_raise_stop_iteration_under_lbfgs():
    model = small(solver="lbfgs")
    with pytest.raises(StopIteration):
        model.fit(X, y, callback=lambda _: next(iter(())))
    assert not hasattr(model, "coefs_")


def test_a_monitor_sees_nothing_of_the_last_model():
    monitor, scores = accuracy_monitor()
    model = small(preprocess=PCA(4)).fit(X, y).set_params(preprocess=None)
    model.set_callbacks(monitor).fit(X, y)
    assert model.score(X, y) in scores()
