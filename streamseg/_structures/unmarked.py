"""An extra that is no field stays as it is. If it looks like one that should follow a step, the step refuses it."""

from collections.abc import Callable
from typing import Any

from PIL.Image import Image

from streamseg._fields.instances import Instances, Instances3d
from streamseg._typing import Shape

_TO_KEEP = "or in a list to keep it as it is"


def _shape(value: Any) -> tuple[int, ...]:
    return (value.height, value.width) if isinstance(value, Image) else tuple(getattr(value, "shape", ()))


def refuse_pixels(canvas: Shape) -> Callable[[str, Any], None]:
    def check(name: str, value: Any) -> None:
        if type(value) is Instances:
            raise _boxes_left_behind(name, "instances")
        if canvas in ((shape := _shape(value))[:2], shape[-2:], shape[1:3]):
            raise ValueError(
                f"{name} has the image's size {canvas} and would be left behind; "
                f"wrap it in ss.Dense or ss.Frames so that it follows the geometry, {_TO_KEEP}"
            )

    return check


def refuse_rows(count: int) -> Callable[[str, Any], None]:
    def check(name: str, value: Any) -> None:
        if count and _shape(value)[:1] == (count,):
            raise ValueError(
                f"{name} has a row for each of the {count} points and would be left behind; "
                f"wrap it in ss.PerPoint so that it follows them, {_TO_KEEP}"
            )

    return check


def refuse_boxes3d(name: str, value: Any) -> None:
    if type(value) is Instances3d:
        raise _boxes_left_behind(name, "instances3d")


def _boxes_left_behind(name: str, own: str) -> ValueError:
    return ValueError(
        f"{name} holds boxes and would be left behind; put them in the sample's {own}, with a field that marks them, "
        f"{_TO_KEEP}"
    )
