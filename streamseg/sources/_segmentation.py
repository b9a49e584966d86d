"""Any folder of images beside a folder of label maps."""

from collections.abc import Mapping, Sequence
from typing import get_args

from streamseg._arguments import option
from streamseg._errors import warn
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.png import stored_palette
from streamseg._listings.files import FileListing
from streamseg._listings.pairing import Folders, Orphans, pair_files
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, existing_folder, overlapped
from streamseg._structures.sample import Sample
from streamseg._typing import Color, PathLike
from streamseg.sources._coding import checked_coding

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
