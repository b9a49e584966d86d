"""What a data set's class ids mean."""

from typing import NamedTuple

from streamseg._typing import Color


class Classes(NamedTuple):
    number: int | None = None
    names: tuple[str, ...] | None = None
    palette: tuple[Color, ...] | None = None
    ignore_index: int = 255


def voc_palette(count: int) -> tuple[Color, ...]:
    """PASCAL VOC's colours, which deal a class id's bits out to red, green and blue from the top."""

    def channel(bits: int) -> int:
        return sum((bits >> 3 * place & 1) << 7 - place for place in range(8))

    return tuple((channel(index), channel(index >> 1), channel(index >> 2)) for index in range(count))
