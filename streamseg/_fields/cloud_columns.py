"""What the names of a cloud's columns mean."""

from functools import lru_cache

from streamseg._fields.field import Refusal

_NORMALS = (("nx", "ny", "nz"), ("normalx", "normaly", "normalz"))
_COLORS = (("red", "green", "blue"), ("r", "g", "b"))


def _plain(columns: tuple[str, ...]) -> list[str]:
    """As PLY, PCD, LAS and text files name them: nx, normal_x, NormalX and so on."""
    return ["".join(filter(str.isalnum, column.lower())).removeprefix("scalar") for column in columns]


@lru_cache(64)
def normal_columns(columns: tuple[str, ...]) -> tuple[tuple[int, ...], ...]:
    names = _plain(columns)
    found = [tuple(names.index(axis) for axis in axes if axis in names) for axes in _NORMALS]
    if partial := next((normal for normal in found if 0 < len(normal) < 3), None):
        raise Refusal(f"has only {[columns[at] for at in partial]} of a normal, which cannot be turned; see columns=")
    return tuple(normal for normal in found if normal)


@lru_cache(64)
def color_columns(columns: tuple[str, ...]) -> tuple[int, ...] | None:
    names = _plain(columns)
    return next((tuple(map(names.index, color)) for color in _COLORS if set(color) <= set(names)), None)
