from typing import Any

import numpy as np
from numpy.typing import NDArray

def shuffle(rows: NDArray[Any], rng: np.random.RandomState) -> None: ...
