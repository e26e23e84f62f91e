"""From a raw data frame to a model, in one line."""

from fastnn.tabular._encoder import TableEncoder
from fastnn.tabular._ensemble import EnsembleClassifier, EnsembleRegressor
from fastnn.tabular._piecewise import PiecewiseLinearEncoder
from fastnn.tabular._pipeline import TablePipeline, tabular_pipeline

__all__ = [
    "EnsembleClassifier",
    "EnsembleRegressor",
    "PiecewiseLinearEncoder",
    "TableEncoder",
    "TablePipeline",
    "tabular_pipeline",
]
