"""Names for the types that recur in signatures."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Mask: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]
# Lists with None in them, masked arrays and pandas objects all count: no narrower type fits.
Numbers: TypeAlias = Any
