"""scikit-learn's TransformedTargetRegressor, and the inverses of the transformers that it takes."""

import math
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import FunctionTransformer

from fastnn._common.pipelines import steps_of
from fastnn.export._graph import Tensor, concat, convert, convert_step, erf, where
from fastnn.export._transformers import FUNCTIONS
from fastnn.preprocessing._protocol import Transformer

LONG_STEP = 2.0**40  # over which an affine map's slopes keep their digits beside a large offset
SHORT_STEP = 1e-2  # which stays within the domain of a power's inverse
LEAST_POWER = 1e-12  # below it, (yᵖ - 1) / p is taken for its limit, log y
_AFFINE = (
    Transformer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


@convert.register
def _transformed_target(model: TransformedTargetRegressor, x: Any) -> list[Tensor]:
    (y,) = convert_step("regressor", model.regressor_, x)
    result = y.astype(np.float64)
    for _, step in reversed(steps_of(model.transformer_)):
        result = _inverse(step, result)
    return [result.astype(y.dtype)]


def _inverse(step: Any, z: Tensor) -> Tensor:
    if isinstance(step, _AFFINE):
        width = z.shape[0] or step.n_features_in_
        offset = np.asarray(step.inverse_transform(np.zeros((1, width))))
        stepped = np.asarray(step.inverse_transform(LONG_STEP * np.eye(width)))
        slopes = (stepped - offset) / LONG_STEP
        return z @ slopes + offset[0]
    if isinstance(step, preprocessing.PowerTransformer):
        return _inverse_power(step, z)
    if isinstance(step, preprocessing.QuantileTransformer):
        return _inverse_quantiles(step, z)
    is_function = isinstance(step, FunctionTransformer)
    if is_function and step.inverse_func in FUNCTIONS and not step.inv_kw_args:
        return FUNCTIONS[step.inverse_func](z)
    raise ValueError(f"There is no converter for the inverse of {step!r}.")


def _inverse_power(step: Any, z: Tensor) -> Tensor:
    def root(z: Tensor, power: float) -> Tensor:
        """The inverse of (yᵖ - 1) / p."""
        log_y = (z * power + 1).op("Log") / power if abs(power) > LEAST_POWER else z
        return log_y.op("Exp")

    if step.standardize:  # its scaler is private, so two of its inverses give the line
        plain = preprocessing.PowerTransformer(step.method, standardize=False)
        plain.lambdas_, plain.n_features_in_ = step.lambdas_, step.n_features_in_
        probes = np.outer([0, SHORT_STEP], np.ones(step.n_features_in_))
        targets = np.asarray(step.inverse_transform(probes))
        mean, beside = np.asarray(plain.transform(targets))
        z = z * ((beside - mean) / SHORT_STEP) + mean
    columns = []
    for j, power in enumerate(step.lambdas_):
        part = z.take([j])
        if step.method == "box-cox":
            columns.append(root(part, power))
        else:
            below = -root(-part, 2 - power) + 1
            columns.append(where(part.op("Less", 0), below, root(part, power) - 1))
    return concat(columns)


def _inverse_quantiles(step: Any, z: Tensor) -> Tensor:
    """np.interp, as a sum of ramps."""
    if step.output_distribution == "normal":
        z = (erf(z / math.sqrt(2)) + 1) / 2
    levels, columns = step.references_, []
    for j, values in enumerate(step.quantiles_.T):
        ramps = ((z.take([j]) - levels[:-1]) / np.diff(levels)).clip(0, 1)
        columns.append(ramps @ np.diff(values)[:, None] + values[0])
    return concat(columns)
