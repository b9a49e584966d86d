"""GeoTIFFs whose labels are polygons on a map."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal, cast, get_args

from streamseg._arguments import flag, integer, option, ordered_names
from streamseg._decoders.geojson import IMAGE, PIXELS, GeoJsonDecoder, OutlineRules
from streamseg._errors import DataError, some_of
from streamseg._formats import gdal
from streamseg._formats.geojson import SUFFIXES, class_text, parse_features
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.limits import read_annotation
from streamseg._formats.witness import read_each
from streamseg._listings.files import Column, FileListing
from streamseg._listings.listing import Listing
from streamseg._listings.pairing import Folders, Orphans, list_unlabelled, pair_files
from streamseg._listings.redecoded import RedecodedListing
from streamseg._listings.strings import Strings
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, isfile, walk
from streamseg._storage.globs import folder_or_glob
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._band_files import BandFiles
from streamseg.sources._coding import checked_classes, class_count
from streamseg.sources._segmentation import checked_suffixes
from streamseg.sources._splits import numbered_names

_BACKGROUND = "background"
_MAX_BYTES = 1 << 30


def geojson(
    images: PathLike,
    labels: PathLike,
    *,
    class_property: str | None = None,
    class_names: Sequence[str] | None = None,
    label_map: Mapping[str | int, int] | None = None,
    ignore_index: int | None = None,
    semantic: bool = True,
    instances: bool = False,
    masks: bool = False,
    crs: str | None = None,
    other_shapes: Literal["error", "drop"] = "error",
    band_files: Sequence[str] | None = None,
    image_suffix: str | Sequence[str] | None = None,
    label_suffix: str | Sequence[str] | None = None,
    split: PathLike | None = None,
    orphans: Orphans = "warn",
    max_annotation_bytes: int = _MAX_BYTES,
) -> Pipe[Sample]:
    """GeoTIFFs with the polygons of GeoJSON files, which are taken to each image's grid. It needs the extra `geo`.

    A pixel belongs to a polygon that holds its centre. A later feature covers an earlier one, and the rest is class 0.

    Args:
        images: A folder, a glob or one file.
        labels: One file for all images, or a folder or a glob with a file for each, paired as in `segmentation`.
        class_property: The property that holds a feature's class. Without one, all features are class 1.
        class_names: By class id, starting with that of the pixels without a feature. By default whole numbers are
            class ids, and names are sorted; a validation or test set takes those of the training set beside it.
        label_map: The class id, or the ignore value, for each value of the property.
        semantic, instances, masks: Give a label map; an object with a box for each feature; or also its mask.
        crs: What the coordinates are, whatever the files say: a code such as "EPSG:32616", "image" for each image's
            own coordinate system, or "pixels".
        other_shapes: Points and lines have no area, and are an error. "drop" leaves them out.
        ignore_index, band_files, image_suffix, label_suffix, split, orphans: As in `segmentation`.
        max_annotation_bytes: A larger GeoJSON file is refused unread.
    """
    gdal.library()
    option("orphans", orphans, get_args(Orphans))
    drops_others = option("other_shapes", other_shapes, ("error", "drop")) == "drop"
    max_bytes, code = integer("max_annotation_bytes", max_annotation_bytes, 1), _checked_crs(crs)
    kinds = flag("semantic", semantic), flag("masks", masks) | flag("instances", instances), masks
    if not any(kinds):
        raise ValueError("with semantic=False, give instances=True or masks=True")
    if not isinstance(class_property, str | None):
        raise TypeError(f"class_property must be a property's name, got {class_property!r:.60}")
    is_shared, split = _is_one_file(absolute(labels)), None if split is None else absolute(split)
    label_place = absolute(labels) if is_shared else folder_or_glob(labels)
    listing: Listing
    bands = None
    if _is_one_file(place := absolute(images)):
        if not is_shared or any(given is not None for given in (band_files, image_suffix, label_suffix, split)):
            raise ValueError("one image file takes one GeoJSON file, and no band_files, suffixes or split")
        stem, ending = os.path.splitext(os.path.basename(place))
        listing = FileListing(Strings([stem]), Column(os.path.dirname(place), [ending]))
    else:
        place = folder_or_glob(images)
        bands = None if band_files is None else BandFiles(place, band_files, image_suffix)
        folder = bands.folder if bands else place
        suffixes = [bands.suffix] if bands else checked_suffixes("image_suffix", image_suffix, IMAGE_SUFFIXES)
        if is_shared and label_suffix is not None:
            raise ValueError("label_suffix applies only to a folder of GeoJSON files")
        endings = checked_suffixes("label_suffix", label_suffix, SUFFIXES[:1])
        folders = Folders(folder, label_place, suffixes, endings, False, SUFFIXES[1:] if label_suffix is None else ())
        listing = list_unlabelled(folder, suffixes, split) if is_shared else pair_files(folders, None, split, orphans)

    records = map(listing.record, range(len(listing)))
    paths = [label_place] if is_shared else [cast(str, label_path) for _, _, label_path in records]
    classes, ids = _ClassIds(class_property, max_bytes, ignore_index).of(label_place, paths, class_names, label_map)
    rules = OutlineRules(
        class_property, tuple(ids.items()), code, *kinds, drops_others, classes.ignore_index, max_bytes
    )
    if is_shared:
        _require_some_overlap(listing, rules, label_place)
        listing = RedecodedListing(listing, partial(_with_shared_file, rules, label_place))
    else:
        listing = RedecodedListing(listing, partial(_with_own_file, rules), [Strings(paths)])
    return listed_pipe(bands.added_to(listing) if bands else listing, f"geojson({place!r}, {label_place!r})", classes)


def _is_one_file(path: str) -> bool:
    return path.lower().endswith((*SUFFIXES, *IMAGE_SUFFIXES)) and isfile(path)


def _with_shared_file(rules: OutlineRules, path: str, sample: Sample, _: tuple[str, ...]) -> Sample:
    return sample.identified(ignore_index=rules.void).with_decoder(GeoJsonDecoder(rules, path, sample.path))


def _with_own_file(rules: OutlineRules, sample: Sample, paths: tuple[str, ...]) -> Sample:
    return sample.identified(ignore_index=rules.void).with_decoder(GeoJsonDecoder(rules, paths[0]))


def _checked_crs(crs: object) -> str | None:
    if crs is None or (isinstance(crs, str) and crs in (IMAGE, PIXELS)):
        return crs
    if (code := gdal.code_in(str(crs))) is None or gdal.named_system(code) is None:
        raise ValueError(f"crs={crs!r:.200} is unknown; give a code such as 'EPSG:32616', or 'image' or 'pixels'")
    return code


def _require_some_overlap(listing: Listing, rules: OutlineRules, path: str) -> None:
    """One image may well be empty. If all are, the coordinates were misread."""
    errors = []
    for image in (cast(str, listing.path(index)) for index in range(len(listing))):
        try:
            if (error := GeoJsonDecoder(rules, path, image).lacks_outlines_on(image)) is None:
                return
            errors.append(error)
        except DataError as error:
            if error.path == path:
                raise
            # A bad image is named when it is decoded.
    if errors:
        raise errors[0]


class _ClassIds:
    def __init__(self, class_property: str | None, max_bytes: int, ignore_index: int | None) -> None:
        self._property, self._max_bytes, self._ignore_index = class_property, max_bytes, ignore_index

    def of(
        self, place: str, paths: list[str], given: Sequence[str] | None, label_map: Mapping[str | int, int] | None
    ) -> tuple[Classes, dict[str, int]]:
        """With the id for each value of the property."""
        names = None if given is None else list(ordered_names("class_names", given))
        if self._property is None:
            if label_map is not None or len(names or "ab") != 2:
                raise ValueError("without class_property, give no label_map, and class_names for only 0 and 1")
            return self._classes(None, names or [_BACKGROUND, "object"]), {"": 1}
        if label_map is not None:
            return self._mapped(names, label_map)
        if names is None:
            if (found := self._values(paths)) and all(value.isdecimal() for value in found):
                return self._numbered(found)
            names = [_BACKGROUND, *numbered_names(place, found.keys() - {_BACKGROUND}, self._values_at)]
        ids = {class_text(name): number for number, name in enumerate(names)}
        if not any(name.isdecimal() for name in ids):
            ids |= {str(number): number for number in range(1, len(names))}
        if _BACKGROUND not in names[0].lower():  # its features would vanish among the pixels without one
            if path := self._values(paths).get(class_text(names[0])):
                problem = f"it has features of the class {names[0]!r}, but class 0 is for the pixels without a feature"
                raise DataError(path, problem, kind="label_range", fix=f"put {_BACKGROUND!r} first in class_names")
            del ids[class_text(names[0])]
        return self._classes(None, names), ids

    def _classes(self, count: int | None, names: list[str] | None) -> Classes:
        return checked_classes(count, names, None, self._ignore_index)

    def _mapped(self, names: list[str] | None, label_map: Mapping[str | int, int]) -> tuple[Classes, dict[str, int]]:
        if not isinstance(label_map, Mapping) or not label_map:
            raise TypeError(f"label_map must map the property's values to class ids, got {label_map!r:.60}")
        ids = {class_text(value): integer("label_map", label) for value, label in label_map.items()}
        classes = self._classes(None if names else class_count({0, *ids.values()}, self._ignore_index), names)
        for value, label in ids.items():
            if label != classes.ignore_index and not 0 <= label < min(classes.number or 0, 2**31):
                raise ValueError(f"label_map sends {value} to {label}, which is neither a class nor the ignore value")
        return classes, ids

    def _numbered(self, found: dict[str, str]) -> tuple[Classes, dict[str, int]]:
        if odd := [value for value in found if len(value) > 3 or not 0 < int(value) < 255]:
            problem = f"{self._property!r} holds {some_of(odd):.100}, but as class ids its numbers must be 1 to 254"
            fix = "say what each means with label_map=, where class 0 is for the pixels without a feature"
            raise DataError(found[odd[0]], problem, kind="label_range", fix=fix)
        ids = {value: int(value) for value in sorted(found)}
        return self._classes(max(ids.values()) + 1, None), ids

    def _values(self, paths: list[str]) -> dict[str, str]:
        """Each with a file that has it."""

        def read(path: str) -> list[str]:
            return parse_features(read_annotation(path, self._max_bytes), path, self._property).names

        found: dict[str, str] = {}
        for at, values in read_each(read, paths, paths[0]):
            found = dict.fromkeys(values, paths[at]) | found
        return found

    def _values_at(self, place: str) -> set[str]:
        if _is_one_file(place):
            return self._values([place]).keys() - {_BACKGROUND}
        folder = folder_or_glob(place)
        paths = [os.path.join(folder, name) for name in walk(folder) if name.lower().endswith(SUFFIXES)]
        return self._values(paths).keys() - {_BACKGROUND} if paths else set()
