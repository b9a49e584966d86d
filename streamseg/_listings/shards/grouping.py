"""Which members of anyone's shard make a sample, and what each is.

WebDataset's rule is that a name's first dot ends the key, and that the rest, the suffix, names the field.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from streamseg._errors import DataError, some_of
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._storage import is_junk

_NAME = re.compile(r"(?!__[^/]*__/)((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_LABEL_WORDS = {"seg", "segmentation", "semantic", "mask", "label", "labels", "gt", "ann", "annotation"}
_IMAGE_WORDS = {"image", "img", "rgb", "input"}
_CLOUD = re.compile(
    r"(.*\.)?(pcd|ply|las|laz)|bin|pcd\.bin|(points|lidar|velodyne)\.(pcd\.bin|bin|npy|txt|csv|xyz|pts)"
)
_POINT_LABELS = re.compile(r"(.*\.)?label|(point_)?labels?\.npy")


class Wanted(NamedTuple):
    """What the user said, in lower case: pairs of role and suffix, and the extras' suffixes, or None for all."""

    roles: tuple[tuple[str, str], ...] = ()
    extras: tuple[str, ...] | None = None


class Group(NamedTuple):
    """`files` holds suffixes by role."""

    stem: str
    files: dict[str, str]
    extras: tuple[str, ...]


def split_name(name: str) -> tuple[str, str] | None:
    """(stem, suffix), unless it belongs to no sample."""
    found = _NAME.fullmatch(name)
    return None if found is None or is_junk(name) else (found[1], found[2])


def by_stem(names: Iterable[str]) -> dict[str, list[str]]:
    suffixes = defaultdict(list)
    for stem, suffix in filter(None, map(split_name, names)):
        suffixes[stem].append(suffix)
    return suffixes


def groups_of(archive: str, stem: str, suffixes: Iterable[str], wanted: Wanted) -> Iterator[Group]:
    """One, unless a dot is part of the keys, as in a.v1.jpg and a.v1.png beside a.v2.jpg and a.v2.png."""
    for infix, roles, extras in _divided(tuple(suffixes), wanted):
        for role, found in roles.items():
            if len(found) > 1:
                problem = f"any of {some_of(found, 6)} could be this sample's {role}"
                fix = "name the suffixes, as in shards(url, image='jpg', semantic='seg.png')"
                raise DataError(f"{archive}/{stem}{infix}.{found[0]}", problem, kind="invalid", fix=fix)
        kept = tuple(suffix for suffix in extras if wanted.extras is None or suffix.lower() in wanted.extras)
        yield Group(stem + infix, {role: found[0] for role, found in roles.items()}, kept)


@lru_cache(1024)
def _divided(suffixes: tuple[str, ...], wanted: Wanted) -> list[tuple[str, dict[str, list[str]], list[str]]]:
    named = {suffix for _, suffix in wanted.roles}
    lacks_named = bool(named) and not any(suffix.lower() in named for suffix in suffixes)
    deeper = defaultdict(list)
    for suffix in suffixes:
        word, _, rest = suffix.partition(".")
        if rest and suffix.lower() not in named:
            deeper[word].append(rest)
    parts, left = [], list(suffixes)
    for word, rests in deeper.items():
        inner = _divided(tuple(rests), wanted)
        if any(len(roles) > (0 if lacks_named else 1) for _, roles, _ in inner):
            parts += [(f".{word}{infix}", roles, extras) for infix, roles, extras in inner]
            left = [suffix for suffix in left if not suffix.startswith(f"{word}.") or suffix.lower() in named]
    if not left:
        return parts
    roles = {role: [s for s in left if (role, s.lower()) in wanted.roles] for role, _ in wanted.roles} or _evident(left)
    roles = {role: found for role, found in (roles | {"cls": [s for s in left if s.lower() == "cls"]}).items() if found}
    return [("", roles, [suffix for suffix in left if not any(suffix in found for found in roles.values())]), *parts]


def _evident(suffixes: list[str]) -> dict[str, list[str]]:
    words = {s: set(re.split(r"[._-]", s.lower())[:-1]) for s in suffixes if f".{s.lower()}".endswith(IMAGE_SUFFIXES)}
    labels = [suffix for suffix, own in words.items() if own and own <= _LABEL_WORDS]
    others = [suffix for suffix in words if suffix not in labels]
    images = [suffix for suffix in others if words[suffix] <= _IMAGE_WORDS] or others
    if not labels and sorted(map(str.lower, images)) in (["jpg", "png"], ["jpeg", "png"]):
        *images, label = sorted(images, key=str.lower)
        labels = [label]
    if images or labels:
        return {"image": images, "semantic": labels}
    patterns = {"points": _CLOUD, "point_labels": _POINT_LABELS}
    return {role: [s for s in suffixes if pattern.fullmatch(s.lower())] for role, pattern in patterns.items()}
