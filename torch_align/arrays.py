"""The NumPy array type that the annotations share."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
