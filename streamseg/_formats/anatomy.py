"""From a volume's stored axes to (slices, rows, columns)."""

from typing import Literal, NamedTuple, TypeAlias, TypeVar

from streamseg._typing import Array

T = TypeVar("T")
Plane: TypeAlias = Literal["axial", "coronal", "sagittal"]

_SIDES = {"R": 0, "L": 0, "A": 1, "P": 1, "S": 2, "I": 2}
_VIEWS = {"axial": "SPL", "coronal": "PIL", "sagittal": "LIP"}
"""The sides towards which slices, rows and columns count up. This is how radiologists view them."""


def is_orientation(letters: object) -> bool:
    return isinstance(letters, str) and sorted(_SIDES.get(letter, -1) for letter in letters) == [0, 1, 2]


class Cut(NamedTuple):
    """The stored axes that slices, rows and columns run along, and for each 1, or −1 if it runs backwards."""

    axes: tuple[int, ...]
    steps: tuple[int, ...] = (1, 1, 1)

    @staticmethod
    def along(axis: int) -> "Cut":
        return Cut((axis, *(other for other in range(3) if other != axis)))

    @staticmethod
    def of(plane: str, orientation: str) -> "Cut":
        stored = [_SIDES[letter] for letter in orientation]
        axes = tuple(stored.index(_SIDES[side]) for side in _VIEWS[plane])
        return Cut(axes, tuple(1 if orientation[axis] in _VIEWS[plane] else -1 for axis in axes))

    def ordered(self, values: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(values[axis] for axis in self.axes)

    def view(self, voxels: Array) -> Array:
        """(I, J, K) as (slices, rows, columns), without a copy."""
        return voxels.transpose(self.axes)[tuple(slice(None, None, step) for step in self.steps)]
