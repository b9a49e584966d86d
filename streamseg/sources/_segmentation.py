"""Any folder of images beside a folder of label maps."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from streamseg._arguments import flag, integer, option
from streamseg._errors import warn
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.labels import LabelCoding
from streamseg._formats.png import stored_palette
from streamseg._formats.storage import absolute, existing_folder, overlapped
from streamseg._listings.files import FileListing
from streamseg._listings.pairing import Folders, Orphans, pair_files
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._structures.classes import Classes, default_ignore_index
from streamseg._structures.sample import Sample
from streamseg._typing import Color, PathLike

_PALETTES_COMPARED = 16


def segmentation(
    images: PathLike,
    labels: PathLike,
    *,
    num_classes: int | None = None,
    reduce_zero_label: bool = False,
    label_map: Mapping[int, int] | None = None,
    palette: Sequence[Sequence[int]] | Mapping[Color, int] | None = None,
    ignore_index: int | None = None,
    class_names: Sequence[str] | None = None,
    image_suffix: str | Sequence[str] | None = None,
    label_suffix: str | Sequence[str] | None = None,
    split: PathLike | None = None,
    orphans: Orphans = "warn",
) -> Pipe[Sample]:
    """Images paired with label maps by their relative path without the suffix, which is the sample's key.

    A stored value becomes a class id through `palette`, then `reduce_zero_label`, then `label_map`.

    Args:
        images, labels: Folders, searched at any depth. They may be the same if the suffixes differ.
        num_classes: Any other id than 0..num_classes − 1 and `ignore_index` raises a DataError. The default
            comes from `class_names`, or from a `palette` whose values are not recoded; else ids are not checked.
        reduce_zero_label: Ignore value 0, and lower all others but `ignore_index` by one.
        label_map: Values to replace, all at once. `{255: 1}` reads masks that were saved as 0 and 255.
        palette: For colour-coded labels: each value's (r, g, b) in order, or a mapping from colour to value.
            Leave it out for files that hold class ids, as palette PNGs such as VOC's do.
        ignore_index: The id of padding and of pixels without a class: 255, or 65535 past 255 classes.
        class_names: By class id.
        image_suffix, label_suffix: What the names end in, such as "_mask.png", in any letter case.
            By default, any image extension.
        split: A text file with one key or image name a line. Only those are used, in that order.
        orphans: What to do about an image without a label, or a label without an image, when there is no
            `split`: "warn" and leave it out, raise an "error", or "ignore" it.
    """
    option("orphans", orphans, get_args(Orphans))
    classes, coding = checked_coding(num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names)
    suffixes = _suffixes("image_suffix", image_suffix), _suffixes("label_suffix", label_suffix)
    folders = Folders(existing_folder(images), existing_folder(labels), *suffixes)
    listing = pair_files(folders, coding, None if split is None else absolute(split), orphans)
    if palette is None:
        _warn_of_differing_palettes(listing)
    return listed_pipe(listing, f"segmentation({folders.images!r}, {folders.labels!r})", classes)


def checked_coding(
    num_classes: int | None,
    reduce_zero_label: bool,
    label_map: Mapping[int, int] | None,
    palette: Sequence[Sequence[int]] | Mapping[Color, int] | None,
    ignore_index: int | None,
    class_names: Sequence[str] | None,
) -> tuple[Classes, LabelCoding]:
    colors = None if palette is None else _color_table(palette)
    is_recoded = flag("reduce_zero_label", reduce_zero_label) or bool(label_map)
    classes = checked_classes(num_classes, class_names, None if is_recoded else colors, ignore_index)
    mapping = checked_label_map(label_map, classes)
    if reduce_zero_label and 0 <= classes.ignore_index < (classes.number or 1):
        raise ValueError(f"after reduce_zero_label, ignore_index={ignore_index} would be a real class; leave it out")
    return classes, LabelCoding(classes.number, classes.ignore_index, reduce_zero_label, mapping, colors)


def _warn_of_differing_palettes(listing: FileListing) -> None:
    """An optimiser gives each colour-coded PNG a palette of its own, whose indices are no class ids."""
    firsts: dict[bytes, tuple[int, str]] = {}
    paths = [str(listing.record(n)[2]) for n in range(0, len(listing), max(len(listing) // _PALETTES_COMPARED, 1))]
    palettes = overlapped(lambda path: stored_palette(path) or b"", paths, paths[0])
    for path, triples in zip(paths, palettes, strict=True):
        colors = [triples[at : at + 3] for at in range(0, len(triples), 3)]
        for index, color in enumerate(colors):
            first, other = firsts.setdefault(color, (index, path)) if colors.count(color) == 1 else (index, path)
            if first != index:
                warn(
                    f"the colour {tuple(color)} is value {first} in {other} but {index} in {path}; "
                    "if the colours are the classes, give them as palette="
                )
                return


def _suffixes(name: str, given: str | Sequence[str] | None) -> Sequence[str]:
    suffixes = IMAGE_SUFFIXES if given is None else [given] if isinstance(given, str) else list(given)
    if not suffixes or not all(isinstance(suffix, str) and suffix for suffix in suffixes):
        raise ValueError(f"{name} must be an ending such as '.png', or several, got {given!r}")
    return [suffix if "." in suffix or not suffix.isalnum() else f".{suffix}" for suffix in suffixes]


def _color_table(palette: Any) -> dict[Color, int]:
    pairs = palette.items() if isinstance(palette, Mapping) else ((c, i) for i, c in enumerate(palette))
    table: dict[Color, int] = {}
    for color, value in pairs:
        if isinstance(color, str) or not hasattr(color, "__len__") or len(color) != 3:
            raise TypeError(f"palette takes colours as (r, g, b), got {color!r}")
        red, green, blue = (integer("palette", part, 0) for part in color)
        if max(red, green, blue) > 255 or (red, green, blue) in table:
            raise ValueError(f"palette takes different colours with parts from 0 to 255, got {color!r}")
        table[red, green, blue] = integer("palette", value)
    if not table:
        raise ValueError("palette must hold at least one colour")
    return table


def checked_label_map(label_map: Mapping[int, int] | None, classes: Classes) -> dict[int, int]:
    if label_map is not None and not isinstance(label_map, Mapping):
        raise TypeError(f"label_map must map stored values to class ids, got {label_map!r:.60}")
    mapping = {integer("label_map", old): integer("label_map", new) for old, new in (label_map or {}).items()}
    for old, new in mapping.items():
        if new != classes.ignore_index and not 0 <= new < (classes.number or 2**31):
            raise ValueError(f"label_map sends {old} to {new}, which is neither a class nor {classes.ignore_index}")
    return mapping


def checked_classes(
    count: int | None, names: Sequence[str] | None, colors: Mapping[Color, int] | None, ignore_index: int | None
) -> Classes:
    if names is not None and (isinstance(names, str) or not all(isinstance(name, str) for name in names)):
        raise TypeError(f"class_names must be a list of names, got {names!r:.60}")
    if count is None and names is not None:
        count = len(names)
    if count is None and colors is not None:
        values = set(colors.values())
        # 255 is a class only in a table that is long enough to reach it.
        ignored = (255 if 254 not in values else None) if ignore_index is None else ignore_index
        count = max(values - {ignored}, default=0) + 1
    if count is not None:
        count = integer("num_classes", count, 1)
        if names is not None and len(names) != count:
            raise ValueError(f"num_classes is {count}, but class_names has {len(names)} names")
    if ignore_index is None:
        ignore_index = default_ignore_index(count)
    if not -(2**31) <= integer("ignore_index", ignore_index) < 2**31:
        raise ValueError(f"ignore_index must fit in 32 bits, got {ignore_index}")
    color_of = {value: color for color, value in reversed(list((colors or {}).items()))}
    palette = tuple(color_of.get(index, (0, 0, 0)) for index in range(count)) if color_of and count else None
    return Classes(count, None if names is None else tuple(names), palette, int(ignore_index))
