"""Any folder of images beside a folder of label maps."""

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

from streamseg._arguments import option
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._listings.pairing import Folders, Orphans, pair_files
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, existing_folder
from streamseg._structures.sample import Sample
from streamseg._typing import Color, PathLike
from streamseg.sources._coding import checked_coding


def segmentation(
    images: PathLike,
    labels: PathLike,
    *,
    num_classes: int | None = None,
    reduce_zero_label: bool = False,
    label_map: Mapping[int, int] | None = None,
    palette: Sequence[Sequence[int]] | Mapping[Color, int] | Literal["indices"] | None = None,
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
            Leave it out for files that hold class ids, as palette PNGs such as VOC's do. Those are refused if
            their palettes differ, unless "indices" says that the colours mean nothing.
        ignore_index: The id of padding and of pixels without a class: 255, or 65535 past 255 classes.
            A set of only 0 and 255 is refused unless this or `label_map` says what 255 means.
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
    folders = Folders(existing_folder(images), existing_folder(labels), *suffixes, holds_label_maps=True)
    listing = pair_files(folders, coding, None if split is None else absolute(split), orphans)
    return listed_pipe(listing, f"segmentation({folders.images!r}, {folders.labels!r})", classes)


def _suffixes(name: str, given: str | Sequence[str] | None) -> Sequence[str]:
    suffixes = IMAGE_SUFFIXES if given is None else [given] if isinstance(given, str) else list(given)
    if not suffixes or not all(isinstance(suffix, str) and suffix for suffix in suffixes):
        raise ValueError(f"{name} must be an ending such as '.png', or several, got {given!r}")
    return [suffix if "." in suffix or not suffix.isalnum() else f".{suffix}" for suffix in suffixes]
