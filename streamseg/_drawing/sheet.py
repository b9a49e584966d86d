"""Laying out panels, captions and the legend."""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image

from streamseg._drawing.colors import Legend
from streamseg._drawing.text import fits, text_image

_ROW_WIDTH, _LEAST_WIDTH, _LEAST_CAPTION = 1080, 480, 250
_PANELS_IN_A_ROW = 4
_PANEL_GAP, _CARD_GAP, _MARGIN = 4, 14, 6
_GREY = (110, 110, 110)


class Panel(NamedTuple):
    title: str
    picture: Image.Image


class Card(NamedTuple):
    """One sample: a caption, a line of facts, and its panels."""

    caption: str
    facts: str
    panels: list[Panel]


def sheet(cards: Sequence[Card], legend: Legend, size: int, heading: str = "") -> Image.Image:
    width = max(_PANELS_IN_A_ROW * (size + _CARD_GAP), _ROW_WIDTH)
    drawn = [_card(card, width) for card in cards]
    widths = [card.width for card in drawn]
    grid = _flowed(drawn, width, _CARD_GAP, aligned=max(widths) < 2 * min(widths))
    width = max(grid.width, _LEAST_WIDTH)
    keys = [
        _flowed([*([] if swatch is None else [Image.fromarray(swatch)]), text_image(text, 200)], width, 2)
        for swatch, text in legend.entries()
    ]
    parts = [text_image(heading, width)] if heading else []
    whole = _stacked([*parts, grid, *([_flowed(keys, width, 10, row_gap=2)] if keys else [])], 8)
    framed = Image.new("RGB", (whole.width + 2 * _MARGIN, whole.height + 2 * _MARGIN), "white")
    framed.paste(whole, (_MARGIN, _MARGIN))
    return framed


def _card(card: Card, width: int) -> Image.Image:
    if not card.panels:
        return _stacked([text_image(card.caption, width // 2), text_image(card.facts, width // 2, _GREY)])
    titled = [
        _stacked([picture, text_image(title, max(picture.width, _LEAST_CAPTION), _GREY)]) if title else picture
        for title, picture in card.panels
    ]
    panels = _flowed(titled, width, _PANEL_GAP)
    most = max(panels.width, _LEAST_CAPTION)
    return _stacked([text_image(card.caption, most), *_lines(card.facts, most), panels])


def _lines(facts: str, most: int) -> list[Image.Image]:
    """On as many as they need."""
    lines, (line, *rest) = [], facts.split(", ")
    for fact in rest:
        if fits(f"{line}, {fact},", most):
            line += f", {fact}"
        else:
            lines.append(f"{line},")
            line = fact
    return [text_image(line, most, _GREY) for line in (*lines, line)]


def _stacked(parts: Sequence[Image.Image], gap: int = 1) -> Image.Image:
    return _flowed(parts, 0, gap)


def _flowed(
    parts: Sequence[Image.Image], width: int, gap: int, row_gap: int | None = None, aligned: bool = False
) -> Image.Image:
    """Left to right, and on to a new row at `width`. With `aligned`, all get the room of the widest."""
    widest, places, x, y, bottom = max(part.width for part in parts), [], 0, 0, 0
    for part in parts:
        room = widest if aligned else part.width
        if x and x + room > width:
            x, y = 0, bottom + (gap if row_gap is None else row_gap)
        places.append((x, y))
        x, bottom = x + room + gap, max(bottom, y + part.height)
    right = max(x + part.width for (x, _), part in zip(places, parts, strict=True))
    canvas = Image.new("RGB", (right, bottom), "white")
    for place, part in zip(places, parts, strict=True):
        canvas.paste(part, place)
    return canvas
