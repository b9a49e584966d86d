"""Writing users' text on pictures."""

from contextlib import suppress
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from streamseg._errors import printable
from streamseg._typing import Color

LINE = 15
"""A line's height in pixels."""

_SIZE = 12
_KEPT_AT_EACH_END = 400
_SYSTEM_FONTS = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "arial.ttf")
_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


@cache
def _font(name: str) -> _Font:
    with suppress(OSError):
        if name:
            return ImageFont.truetype(name, _SIZE)
    return ImageFont.load_default(_SIZE)


@cache
def _has(name: str, character: str) -> bool:
    """A font draws all that it lacks with one stand-in."""
    drawn, stand_in = (bytes(_font(name).getmask(c)) for c in (character, "\U0010fffe"))
    return character.isascii() or drawn != stand_in


def _legible(text: str) -> tuple[str, _Font]:
    """In the first font that has all its letters, or else with escapes, so that different keys look different."""
    text = printable(
        text if len(text) <= 2 * _KEPT_AT_EACH_END else text[:_KEPT_AT_EACH_END] + text[-_KEPT_AT_EACH_END:]
    )
    for name in ("", *_SYSTEM_FONTS):
        if all(_has(name, character) for character in text):
            return text, _font(name)
    return text.encode("ascii", "backslashreplace").decode(), _font("")


def fits(text: str, most: int) -> bool:
    """Whether `text_image` would show all of it."""
    text, font = _legible(text)
    return font.getlength(text) <= most - 2


def text_image(text: str, most: int, color: Color = (30, 30, 30), paper: Color = (255, 255, 255)) -> Image.Image:
    """One line, at most `most` pixels wide. A longer one loses its middle, since keys differ at their ends."""
    text, font = _legible(text)
    shown, kept = text, len(text)
    while (width := font.getlength(shown)) > most - 2 and kept > 2:
        kept = min(kept - 1, int(kept * most / width))
        shown = f"{text[: kept // 2]}...{text[len(text) - (kept - kept // 2) :]}"
    image = Image.new("RGB", (int(width) + 3, LINE), paper)
    ImageDraw.Draw(image).text((1, 0), shown, color, font)
    return image
