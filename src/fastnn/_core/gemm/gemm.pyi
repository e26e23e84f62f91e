import numpy as np
from numpy.typing import NDArray

def matmul(
    a: NDArray[np.float32], b: NDArray[np.float32], skip_zeros: bool = True, mixed: bool = False
) -> NDArray[np.float32]: ...
