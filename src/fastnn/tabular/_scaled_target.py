"""Table regressors that were stored in format 2 name this module and its class."""

from fastnn.tabular._ensemble import EnsembleRegressor
from fastnn.tabular._old_formats import upgrade_scaled_target


class ScaledTargetRegressor(EnsembleRegressor):
    """It held an ensemble and scaled its target. It opens as an ensemble, which now does both."""

    _upgrade = staticmethod(upgrade_scaled_target)
