"""The part of a Sample and of a Batch that draws it."""

from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from streamseg import _seam
from streamseg._structures.classes import Classes


class Shown:
    _classes = Classes()

    def show(self, *, size: int = 256, class_names: Sequence[str] | None = None) -> Image:
        """A picture of all its fields, with a legend. Jupyter displays it, and `.save(file)` writes it.

        Args:
            size: The longer side of each panel, in pixels.
            class_names: By class id. The default is the source's.
        """
        return _seam.show_value(self, size, class_names)

    def _repr_png_(self) -> bytes | None:
        return _seam.notebook_png(self)

    def _with_classes(self, classes: Classes) -> Any:
        raise NotImplementedError


def with_classes(value: Any, classes: Classes) -> Any:
    """Tell a sample or a batch its source's names and colours. It is done last, so that workers never send them."""
    return value._with_classes(classes) if (classes.names or classes.palette) and isinstance(value, Shown) else value
