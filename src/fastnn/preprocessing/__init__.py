"""Centring, scaling and whitening.

As in scikit-learn, `fit` also sets `n_features_in_`, and `feature_names_in_` if X has column names.
"""

from fastnn.preprocessing._mean import MeanSubtractor
from fastnn.preprocessing._pca import PCA
from fastnn.preprocessing._scalers import MinMaxScaler, StandardScaler
from fastnn.preprocessing._zca import ZCA

__all__ = ["PCA", "ZCA", "MeanSubtractor", "MinMaxScaler", "StandardScaler"]
