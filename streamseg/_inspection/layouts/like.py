"""One set that is spread over like folders, such as "Tile 1" and "Tile 2"."""

import os
import re
from collections import defaultdict
from functools import cached_property, partial
from typing import Any

from streamseg._inspection.layouts.layout import Layout
from streamseg._inspection.layouts.splits import SPLITS
from streamseg._pipe.combining import concat
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample


class Joined(Layout):
    """The same call on each of `parts`, which are folders in `home`. Its arguments are those of the first."""

    def __init__(self, first: Layout, home: str, parts: list[str]) -> None:
        super().__init__(first.source, home, first.split, *first.arguments, **first.options)
        self.class_list, self._parts, self._above = first.class_list, parts, os.path.join(home, "")

    def _inside(self, value: Any) -> str | None:
        """What follows the first part's folder, if `value` is a path in it."""
        return _inside(self._above + self._parts[0], value)

    def _moved(self, part: str, value: Any) -> Any:
        return value if (rest := self._inside(value)) is None else self._above + part + rest

    @cached_property
    def pipe(self) -> Pipe[Sample]:
        return concat({part: self.called(partial(self._moved, part)) for part in self._parts})

    def _written(self, value: Any) -> str:
        return repr(value) if (rest := self._inside(value)) is None else f"{self._above!r} + part + {rest!r}"

    @property
    def code(self) -> str:
        call = self.written(self._written)
        return f"ss.concat({{part: {call} for part in {self._parts!r}}})"


def _inside(folder: str, value: Any) -> str | None:
    is_inside = isinstance(value, str) and value.startswith(folder) and value[len(folder) :][:1] in ("", "/", os.sep)
    return value[len(folder) :] if is_inside else None


def _without(folder: str, value: Any) -> str:
    return repr(value) if (rest := _inside(folder, value)) is None else f"part + {rest!r}"


def joined(home: str, found: dict[str, list[Layout]]) -> list[Layout]:
    """The layouts of each folder in `home`, with like ones as one.

    Folders with the same inner layout may still be different sets, whose ids mean different things. They are one
    set if their names differ only in numbers, or they lie in one split, or they share a class list.
    """
    groups: dict[object, list[tuple[str, Layout]]] = defaultdict(list)
    for name, layouts in found.items():
        folder = os.path.join(home, name)
        for x in layouts:
            shares_list = x.class_list and _inside(folder, x.class_list) is None
            family = "" if shares_list or os.path.basename(home).lower() in SPLITS else re.sub(r"\d+", "0", name)
            call = x.written(partial(_without, folder))
            can_join = x.source in ("segmentation", "point_clouds") and type(x) is Layout and x.home == folder
            groups[(family, x.split, call) if can_join else x].append((name, x))
    return [Joined(own[0][1], home, [name for name, _ in own]) if own[1:] else own[0][1] for own in groups.values()]
