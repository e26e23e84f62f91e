"""The L1 penalty on the first layer."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import bits, problem
from scipy import sparse

from fastnn import MLPRegressor


@pytest.mark.parametrize("csr", [False, True])
@pytest.mark.parametrize("rows", [50, 700])  # one block, and a gradient summed over two
def test_a_step_adds_the_sign_to_the_first_layers_gradient_alone(rows, csr):
    X, y = problem("number", rows, features=37, density=0.05)
    X = sparse.csr_matrix(X) if csr else X
    plain = MLPRegressor(
        hidden_layer_sizes=(19, 5), solver="sgd", momentum=0, batch_size="full", random_state=0
    ).partial_fit(X, y)
    plain.coefs_[0][3] = 0
    signs = np.sign(plain.coefs_[0])
    penalised = copy.deepcopy(plain).set_params(input_l1=2.0).partial_fit(X, y)
    plain.partial_fit(X, y)
    expected = plain.coefs_[0].astype(float) - plain.learning_rate_init_ * 2.0 * signs
    assert_allclose(penalised.coefs_[0], expected, atol=1e-7)
    assert_array_equal(penalised.coefs_[0][3], plain.coefs_[0][3])
    assert bits(penalised)[1:] == bits(plain)[1:]


def test_adam_silences_useless_inputs():
    X, _ = problem(rows=2000)
    mlp = MLPRegressor(input_l1=1e-3, learning_rate="cosine", max_iter=100, random_state=0)
    sizes = np.abs(mlp.set_params(learning_rate_init=0.01).fit(X, X[:, 0]).coefs_[0]).max(axis=1)
    assert sizes[1:].max() < 0.01 * sizes[0]


@pytest.mark.parametrize("solver", ["lbfgs", "natural"])
def test_second_order_solvers_refuse_it(solver):
    with pytest.raises(ValueError, match="input_l1"):
        MLPRegressor(solver=solver, input_l1=0.1).fit(*problem("number"))
