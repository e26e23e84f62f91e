from fastnn._arrays import Array, Floats

class FoldedLayer:
    coefs: Array
    intercepts: Array
    def __init__(
        self,
        coefs: Floats,
        intercepts: Floats,
        x_offset: Array | None,
        x_scale: Array | None,
        y_offset: Array | None,
        y_scale: Array | None,
    ) -> None: ...
    def fold(self, features: Array | None = None) -> None: ...
    def unfold(self, features: Array | None = None) -> None: ...

def summary_with(summary: Array, X: Array, weights: Array | None) -> Array | None: ...
def standardized(y: Array, offset: Array | None, scale: Array | None) -> Floats: ...
def is_finite(values: Array) -> bool: ...
