"""The name that annotations use for a numpy array. Comments beside them give the shape and the type."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
