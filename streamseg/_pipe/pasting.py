"""The method that pastes stored objects into clouds."""

import os
from collections.abc import Mapping

import numpy as np

from streamseg._arguments import integer
from streamseg._errors import printable, some_of
from streamseg._formats.object_store import ObjectStore
from streamseg._loading.program import Program
from streamseg._pipe.building import then
from streamseg._steps.point_objects import PasteObjects
from streamseg._typing import PathLike


def paste_objects(
    program: Program, store: PathLike, counts: Mapping[str, int], *, min_points: Mapping[str, int] | None = None
) -> Program:
    """Paste stored objects where they were in their own scenes, unless they would hit a box seen from above.

    The scene's points inside a pasted box are removed. Pasted boxes get `ids` −1, and zeros in other fields.

    Args:
        store: A file from `ss.build_object_store`. It is read now.
        counts: For each class name, in any letter case, how many a scene should have. The shortfall is drawn.
        min_points: For some of those names, the fewest points that an object needs to be drawn.
    """
    targets, fewest = _by_class("counts", counts), _by_class("min_points", {} if min_points is None else min_points)
    if unknown := fewest.keys() - targets.keys():
        raise ValueError(f"min_points names {min(unknown)!r}, which is not in counts")
    path = os.path.expanduser(store)
    objects, names = ObjectStore.read(path), [name.lower() for name in program.classes.names or ()]
    stored_names, sizes, wanted = np.char.lower(objects.names), np.diff(objects.offsets), []
    for name, count in targets.items():
        # Without class names, a store names its objects after their labels.
        if not (name in names if names else name.isdecimal()):
            known = printable(some_of(names, 9)) or "numbers"
            raise ValueError(f"counts names {name!r}, but the source's classes are {known}")
        rows = np.flatnonzero((stored_names == name) & (sizes >= fewest.get(name, 0)))
        wanted.append((names.index(name) if names else int(name), count, rows))
    if not any(len(rows) for _, _, rows in wanted):
        asked = f"{list(counts)}{f' with min_points={min_points}' * bool(fewest)}"
        held = some_of(np.unique(objects.names).tolist(), 9)
        raise ValueError(printable(f"{path} holds none of {asked}, only {held}"))
    return then(program, PasteObjects(path, objects, tuple(wanted)))


def _by_class(argument: str, given: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} must map class names to numbers, such as {{'Car': 15}}, got {given!r}")
    return {str(name).lower(): integer(argument, value, 0) for name, value in given.items()}
