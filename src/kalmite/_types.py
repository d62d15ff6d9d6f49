"""Names for the types that recur in signatures."""

from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[np.float64]]
type Mask = np.ndarray[Any, np.dtype[np.bool_]]
# Lists with None in them, masked arrays and pandas objects all count: no narrower type fits.
type Numbers = Any
