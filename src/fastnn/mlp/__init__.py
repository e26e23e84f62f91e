"""The multilayer perceptron, as scikit-learn estimators."""

from fastnn.mlp.classifier import MLPClassifier
from fastnn.mlp.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
