import numpy as np
from numpy.typing import NDArray

def matmul(
    a: NDArray[np.float64], b: NDArray[np.float64], skip_zeros: bool = True
) -> NDArray[np.float64]: ...
