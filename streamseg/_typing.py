"""Type aliases that every layer shares."""

import os
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
PathLike: TypeAlias = str | os.PathLike[str]
Shape: TypeAlias = tuple[int, int]
"""(height, width) in pixels."""
Color: TypeAlias = tuple[int, int, int]
"""(red, green, blue), each 0 to 255."""
