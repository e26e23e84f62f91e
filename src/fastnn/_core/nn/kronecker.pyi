from fastnn._common.arrays import Floats

class Preconditioner:
    def apply(
        self,
        weights: Floats,
        gradient: Floats,
        bias_gradient: Floats,
        mean: Floats,
        of_inputs: Floats,
        of_deltas: Floats,
        c: Floats,
        *,
        l2: float,
    ) -> tuple[float, float, float]: ...
