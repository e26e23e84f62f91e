"""Centring, scaling and whitening."""

from fastnn.preprocessing._mean import MeanSubtractor
from fastnn.preprocessing._pca import PCA
from fastnn.preprocessing._scalers import MinMaxScaler, StandardScaler
from fastnn.preprocessing._zca import ZCA

__all__ = ["PCA", "ZCA", "MeanSubtractor", "MinMaxScaler", "StandardScaler"]
