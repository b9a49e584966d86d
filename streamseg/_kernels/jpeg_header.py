"""The segments of a JPEG up to its first scan. Python would take a twentieth of a small file's time over them."""

from streamseg._kernels.emitted import Buffer, Variable, as_long_as, emitted
from streamseg._kernels.lanes import INT64, Lanes, loop, when

SCAN, FRAME, EXIF, PICTURE_LIST, RESTARTS, KEPT_BYTES, IS_ODD, CODES = range(8)
STEPS = CODES + 8
FACTS = STEPS + 4
"""Places in `facts`. Up to RESTARTS, each holds where that segment begins, or 0.

From CODES come the Huffman tables, DC 0 to 3 and AC 0 to 3, and from STEPS the four quantisations.
"""
_BASELINE, _HUFFMAN, _START_OF_SCAN, _QUANTISATION, _RESTARTS, _ADOBE = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD, 0xEE
_EXIF, _MPF = int.from_bytes(b"\xe1Exif\0\0"), int.from_bytes(b"\xe2MPF\0")


def _byte(data: Buffer, at: Lanes) -> Lanes:
    return data[at].cast("zext", INT64)


def _find_tables(data: Buffer, at: Lanes, end: Lanes, is_code: Lanes, facts: Buffer) -> Lanes:
    """Note where a segment's Huffman tables or quantisations begin. Returns whether they fill it exactly."""
    own = Variable(at + 4)
    with as_long_as(lambda: own.now + 16 < end):
        number, size = _byte(data, own.now), Variable(at.filled(0).where(is_code, 48))
        with loop(1, at.filled(17).where(is_code, 0)) as length:
            size.now += _byte(data, own.now + length)
        is_sound = (size.now < 257) & (number & at.filled(0xEC).where(is_code, 0xFC)).equals(0)
        with when(is_sound):
            facts.store(at.filled(CODES).where(is_code, STEPS) + (number >> 2 | number & 3), own.now + 1)
        own.now = (own.now + size.now + 17).where(is_sound, end + 1)
    return own.now.equals(end)


def _note_segment(data: Buffer, at: Lanes, end: Lanes, marker: Lanes, facts: Buffer) -> None:
    name, size = marker, end - at
    for offset in range(4, 10):
        name = name << 8 | _byte(data, (at + offset).at_most(end - 1))
    has_tables = marker.equals(_HUFFMAN) | marker.equals(_QUANTISATION)
    is_frame = (marker < 0xD0) & ((marker & 0xF3).equals(0xC0) ^ 1 | marker.equals(_BASELINE))
    places = {
        FRAME: is_frame & facts[FRAME].equals(0) & (at + 9 < data.size),
        RESTARTS: marker.equals(_RESTARTS) & size.equals(6),
        EXIF: name.equals(_EXIF) & facts[EXIF].equals(0),
        PICTURE_LIST: (name >> 16).equals(_MPF),
    }
    for place, is_here in places.items():
        facts.store(place, at.where(is_here, facts[place]))
    is_plain = Variable((marker >> 4).equals(0xE) | marker.equals(0xFE) | places[RESTARTS])
    with when(has_tables):
        is_plain.now = _find_tables(data, at, end, marker.equals(_HUFFMAN), facts)
    with when(places[FRAME]):
        is_plain.now = marker.equals(_BASELINE) & size.equals(19)
    with when(marker.equals(_ADOBE)):  # the planes may be RGB
        is_plain.now = (size > 15) & _byte(data, (at + 15).at_most(end - 1)).equals(1)
    facts.store(IS_ODD, facts[IS_ODD].where(is_plain.now, 1))


@emitted(nogil=False)
def find_segments(data: Buffer, facts: Buffer, kept: Buffer) -> None:
    """Fill `facts`, which is FACTS int64 zeros. IS_ODD is set if a segment has no place in a plain baseline file.

    `kept` is empty, or as long as `data`. It then gets the segments, without the stray bytes between them.
    """
    place = Variable(data.size.filled(0))
    with as_long_as(lambda: place.now + 3 < data.size):
        at, place.now = place.now, place.now + 1
        marker = _byte(data, at + 1)
        has_length = ((marker > 0xBF) & (marker < 0xD0)) | ((marker > 0xD9) & (marker < 0xFF))
        with when(_byte(data, at).equals(0xFF) & has_length):
            with when(marker.equals(_START_OF_SCAN)):
                facts.store(SCAN, at)
                place.now = data.size
            with when(marker.equals(_START_OF_SCAN) ^ 1):
                end = (at + 2 + (_byte(data, at + 2) << 8 | _byte(data, at + 3)).at_least(2)).at_most(data.size)
                _note_segment(data, at, end, marker, facts)
                with loop(at, end.where(kept.size > 0, at)) as own:
                    kept.store(facts[KEPT_BYTES] + own - at, data[own])
                facts.store(KEPT_BYTES, facts[KEPT_BYTES] + end - at)
                place.now = end
