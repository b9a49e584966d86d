"""Any folder of images beside a folder of label maps."""

from collections.abc import Mapping, Sequence
from typing import get_args

from streamseg._arguments import integer, option
from streamseg._decoders.class_masks import MaskRules, Overlap
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._listings.class_masks import ClassMaskListing
from streamseg._listings.listing import Listing
from streamseg._listings.pairing import Folders, Orphans, is_image_file, one_pair, pair_files
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute
from streamseg._storage.globs import folder_or_glob
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._band_files import BandFiles
from streamseg.sources._coding import Palette, checked_classes, checked_coding, class_count


def segmentation(
    images: PathLike,
    labels: PathLike,
    *,
    num_classes: int | None = None,
    reduce_zero_label: bool = False,
    label_map: Mapping[int, int] | None = None,
    palette: Palette | None = None,
    ignore_index: int | None = None,
    class_names: Sequence[str] | None = None,
    image_suffix: str | Sequence[str] | None = None,
    label_suffix: str | Sequence[str] | None = None,
    split: PathLike | None = None,
    orphans: Orphans = "warn",
    class_masks: Mapping[str, int] | None = None,
    overlap: Overlap = "error",
    band_files: Sequence[str] | None = None,
) -> Pipe[Sample]:
    """Images paired with label maps by their relative path without the suffix, which is the sample's key.

    A stored value becomes a class id through `palette`, then `reduce_zero_label`, then `label_map`.

    Args:
        images, labels: Folders, searched at any depth. They may be the same if the suffixes differ. Globs,
            such as "Tile */images" and "Tile */masks", pair where their wildcards stand for the same text.
            For a single scene, give its two files.
        num_classes: Any other id than 0..num_classes − 1 and `ignore_index` raises a DataError. The default
            comes from `class_names`, or from a `palette` whose values are not recoded; else ids are not checked.
        reduce_zero_label: Ignore value 0, and lower all others but `ignore_index` by one.
        label_map: Values to replace, all at once. `{255: 1}` reads masks that were saved as 0 and 255.
        palette: For colour-coded labels: each value's (r, g, b) or "#rrggbb" in order, or a mapping from
            colour to value.
            Leave it out for files that hold class ids, as palette PNGs such as VOC's do. Those are refused if
            their palettes differ, unless "indices" says that the colours mean nothing.
        ignore_index: The id of padding and of pixels without a class: 255, or 65535 past 255 classes.
            A set of only 0 and 255 is refused unless this or `label_map` says what 255 means.
        class_names: By class id.
        image_suffix, label_suffix: What the names end in, such as "_mask.png", in any letter case.
            By default, any image extension; or ".npy", in a folder that holds no images.
        split: A text file with one key or image name a line. Only those are used, in that order.
        orphans: What to do about an image without a label, or a label without an image, when there is no
            `split`: "warn" and leave it out, raise an "error", or "ignore" it.
        class_masks: For one mask file for each class: the class id of each path below `labels`, where * stands for
            the key, as in `{"*_car.png": 1, "road/*.png": 2}`. A pixel that is 0 in all its masks is of class 0.
        overlap: A pixel in the masks of two classes is an "error", goes to the "last" of them, or gets the
            "ignore" value.
        band_files: For bands in separate files: their paths below `images` in order, where * stands for the key,
            as in `["*_B04.tif", "*_B03.tif"]` or `["red/*.tif", "nir/*.tif"]`.
    """
    option("orphans", orphans, get_args(Orphans))
    option("overlap", overlap, get_args(Overlap))
    if is_image_file(image := absolute(images)) and is_image_file(label := absolute(labels)):
        if any(given is not None for given in (image_suffix, label_suffix, split, class_masks, band_files)):
            raise ValueError("one image file and one label file take no suffixes, split, class_masks or band_files")
        classes, coding = checked_coding(num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names)
        return listed_pipe(one_pair(image, label, coding), f"segmentation({image!r}, {label!r})", classes)
    root = folder_or_glob(images)
    bands = None if band_files is None else BandFiles(root, band_files, image_suffix)
    own = [bands.suffix] if bands else checked_suffixes("image_suffix", image_suffix, IMAGE_SUFFIXES)
    suffixes = own, checked_suffixes("label_suffix", label_suffix, IMAGE_SUFFIXES)
    if class_masks is None:
        if overlap != "error":
            raise ValueError("overlap applies only to class_masks")
        classes, coding = checked_coding(num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names)
    elif reduce_zero_label or any(given is not None for given in (label_map, palette, label_suffix)):
        raise ValueError("with class_masks, leave out reduce_zero_label, label_map, palette and label_suffix")
    else:
        classes, rules = _mask_rules(class_masks, overlap, num_classes, class_names, ignore_index)
    spare = [".npy"] if label_suffix is None else []
    folders = Folders(bands.folder if bands else root, folder_or_glob(labels), *suffixes, True, spare)
    folders = folders._replace(spare_image_suffixes=[".npy"] if image_suffix is None and not bands else [])
    names, call = None if split is None else absolute(split), f"segmentation({folders.images!r}, {folders.labels!r})"
    if class_masks is None:
        listing: Listing = pair_files(folders, coding, names, orphans)
    else:
        listing = ClassMaskListing(folders, list(class_masks), rules, names, orphans)
    return listed_pipe(bands.added_to(listing) if bands else listing, call, classes)


def _mask_rules(
    masks: Mapping[str, int], overlap: Overlap, count: int | None, names: Sequence[str] | None, ignore_index: int | None
) -> tuple[Classes, MaskRules]:
    if not isinstance(masks, Mapping) or not masks or not all(isinstance(p, str) and p.count("*") == 1 for p in masks):
        raise ValueError(f"class_masks maps paths with one * to class ids, as in {{'*_car.png': 1}}, got {masks!r:.80}")
    ids = tuple(integer("class_masks", class_id) for class_id in masks.values())
    if count is None and names is None:
        count = class_count({0, *ids}, ignore_index)
    classes = checked_classes(count, names, None, ignore_index)
    for class_id in ids:
        if class_id != classes.ignore_index and not 0 <= class_id < min(classes.number or 0, 2**31):
            raise ValueError(f"class_masks names {class_id}, which is neither a class nor {classes.ignore_index}")
    return classes, MaskRules(ids, overlap, classes.ignore_index)


def checked_suffixes(name: str, given: str | Sequence[str] | None, default: Sequence[str]) -> Sequence[str]:
    suffixes = default if given is None else [given] if isinstance(given, str) else list(given)
    if not suffixes or not all(isinstance(suffix, str) and suffix for suffix in suffixes):
        raise ValueError(f"{name} must be an ending such as '.png', or several, got {given!r}")
    return [suffix if "." in suffix or not suffix.isalnum() else f".{suffix}" for suffix in suffixes]
