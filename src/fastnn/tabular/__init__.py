"""From a raw data frame to a model, in one line."""

from fastnn.tabular._encoder import TableEncoder
from fastnn.tabular._ensemble import EnsembleClassifier, EnsembleRegressor
from fastnn.tabular._piecewise import PiecewiseLinearEncoder
from fastnn.tabular._pipeline import TablePipeline, tabular_pipeline
from fastnn.tabular._scaled_target import ScaledTargetRegressor

__all__ = [
    "EnsembleClassifier",
    "EnsembleRegressor",
    "PiecewiseLinearEncoder",
    "ScaledTargetRegressor",
    "TableEncoder",
    "TablePipeline",
    "tabular_pipeline",
]
