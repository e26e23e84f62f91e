import numpy as np
from numpy.typing import NDArray

def empty_floats(shape: tuple[int, ...]) -> NDArray[np.float32]: ...
