"""The methods that work on point clouds. Most are documented on their step."""

import os
from collections.abc import Mapping
from typing import Self

import numpy as np

from streamseg._arguments import integer
from streamseg._errors import some_of
from streamseg._formats.object_store import ObjectStore
from streamseg._pipe.base import PipeBase, StepMethod
from streamseg._steps import point_moves as moves
from streamseg._steps import point_selection as selection
from streamseg._steps.point_objects import PasteObjects, PerturbObjects
from streamseg._typing import PathLike


class PointMethods(PipeBase):
    flip_points = StepMethod(moves.FlipPoints)
    random_flip_points = StepMethod(moves.RandomFlipPoints)
    rotate_points = StepMethod(moves.RotatePoints)
    random_rotate_points = StepMethod(moves.RandomRotatePoints)
    scale_points = StepMethod(moves.ScalePoints)
    random_scale_points = StepMethod(moves.RandomScalePoints)
    translate_points = StepMethod(moves.TranslatePoints)
    random_translate_points = StepMethod(moves.RandomTranslatePoints)
    filter_range = StepMethod(selection.FilterRange)
    filter_camera_view = StepMethod(selection.FilterCameraView)
    shuffle_points = StepMethod(selection.ShufflePoints)
    subsample_points = StepMethod(selection.SubsamplePoints)
    perturb_objects = StepMethod(PerturbObjects)
    voxelize = StepMethod(selection.Voxelize)

    def paste_objects(self, store: PathLike, counts: Mapping[str, int]) -> Self:
        """Paste stored objects where they were in their own scenes, unless they would hit a box seen from above.

        The scene's points inside a pasted box are removed. Pasted boxes get `ids` −1, and zeros in other fields.

        Args:
            store: A file from `ss.build_object_store`. It is read now.
            counts: For each class name, in any letter case, how many a scene should have. The shortfall is drawn.
        """
        if not isinstance(counts, Mapping):
            raise TypeError(f"counts must map class names to numbers, such as {{'Car': 15}}, got {counts!r}")
        path = os.path.expanduser(store)
        objects, names = ObjectStore.read(path), self._program.classes.names
        wanted = []
        for name, count in counts.items():
            # Without class names, a store names its objects after their labels.
            name = str(name).lower()
            known = (
                [own.lower() for own in names]
                if names
                else [*map(str, range(int(name) + 1 if name.isdecimal() else 0))]
            )
            if name not in known:
                raise ValueError(
                    f"counts names {name!r}, but the source's classes are {some_of(known, 9) or 'numbers'}"
                )
            wanted.append(
                (known.index(name), integer("counts", count, 0), np.flatnonzero(np.char.lower(objects.names) == name))
            )
        if not any(len(rows) for _, _, rows in wanted):
            raise ValueError(
                f"{path} holds none of {list(counts)}, only {some_of(np.unique(objects.names).tolist(), 9)}"
            )
        return self._then(PasteObjects(path, objects, tuple(wanted)))
