"""Rows for shards that `pack` did not write, from their members' names and the user's options."""

import json
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from streamseg._decoders.cloud import CloudDecoder
from streamseg._decoders.image import ImageDecoder
from streamseg._errors import DataError, some_of, warn
from streamseg._formats.labels import LabelCoding
from streamseg._formats.points import PointOptions
from streamseg._listings.pairing import Orphans
from streamseg._listings.shards.grouping import Group, Wanted
from streamseg._structures.classes import Classes

_MAIN_ROLES = ("image", "points")


class Options(NamedTuple):
    """The arguments of `sources.shards`. `given` names those that a packed shard cannot take."""

    wanted: Wanted
    classes: Classes
    coding: LabelCoding
    points: PointOptions
    orphans: Orphans
    given: tuple[str, ...]

    def readings(self, kind: str) -> tuple[str, ...]:
        """As in a packed shard's notes."""
        decoders = {"image": ImageDecoder(None, self.coding), "cloud": CloudDecoder(self.points, None, self.coding)}
        reading: dict[str, object] = {"kind": kind}
        if kind in decoders:
            reading |= decoders[kind].settings() | {"coding": self.coding.to_json() | {"takes_options": True}}
        return (json.dumps(reading | {"ignore_index": self.classes.ignore_index}),)


class ForeignShard:
    """What the samples of one shard have, judging by `groups`."""

    def __init__(self, archive: str, groups: Sequence[Group], options: Options) -> None:
        self._archive, self._options = archive, options
        self.roles = {role for group in groups for role in group.files} | {role for role, _ in options.wanted.roles}
        self._extras = {suffix for group in groups for suffix in group.extras}
        self._orphans: list[str] = []
        kind = "image" if "image" in self.roles else "cloud" if "points" in self.roles else "arrays"
        self.readings = options.readings(kind)
        if kind == "arrays":  # a label has nothing to lie on
            self.roles |= (
                {"image"} if "semantic" in self.roles else {"points"} if "point_labels" in self.roles else set()
            )
        if groups and not any(map(self._is_whole, groups)):
            found = some_of([*groups[0].files.values(), *groups[0].extras], 6)
            problem = f"expected samples with {_listed(self.roles)}, but none has all; {groups[0].stem} has {found}"
            fix = "name the suffixes, as in shards(url, image='jpg', semantic='seg.png')"
            raise DataError(archive, problem, kind="invalid", fix=fix)
        if missing := set(options.wanted.extras or ()) - {suffix.lower() for suffix in self._extras} if groups else ():
            problem = f"extras= names {some_of(sorted(missing))}, but no sample has such a file"
            raise DataError(archive, problem, kind="invalid", fix="correct extras=")

    def _is_whole(self, group: Group) -> bool:
        # Where its image is missing, a sample's depth.png is the only picture, but still no image.
        main = next((group.files[role] for role in _MAIN_ROLES if role in group.files), None)
        return group.files.keys() == self.roles and main not in self._extras

    def row(self, group: Group, read_text: Callable[[str], str]) -> str | None:
        """None for an orphan."""
        if not self._is_whole(group):
            if more := group.files.keys() - self.roles:
                problem = f"{group.stem} has {_listed(more)}, which the first samples lack"
                raise DataError(self._archive, problem, kind="invalid", fix="name the suffixes to read")
            self._orphans.append(f"{group.stem} ({', '.join([*group.files.values(), *group.extras])})")
            return None
        files = {role: suffix for role, suffix in group.files.items() if role != "cls"}
        row: dict[str, object] = {"files": files, "extra_files": {suffix: suffix for suffix in group.extras}}
        if "cls" in group.files:
            name = f"{group.stem}.{group.files['cls']}"
            row["label"] = self._class_number(name, read_text(name))
        return json.dumps(row, separators=(",", ":"))

    def _class_number(self, name: str, text: str) -> int:
        count = None if self.roles & {"semantic", "point_labels"} else self._options.classes.number
        try:
            number = int(text.lstrip("\ufeff"))
        except ValueError:
            problem = f"expected a class number, found {text!r:.40}"
            raise DataError(f"{self._archive}/{name}", problem, kind="invalid", fix="correct it") from None
        if (count and not 0 <= number < count) or abs(number) >= 2**63:
            problem = f"expected a class from 0 to {(count or 2**63) - 1}, found {number}"
            raise DataError(f"{self._archive}/{name}", problem, kind="invalid", fix="correct it")
        return number

    def report_orphans(self) -> None:
        orphans, self._orphans = self._orphans, []
        problem = f"{len(orphans)} sample(s) lack some of {_listed(self.roles)}"
        if orphans and self._options.orphans == "error":
            fix = "add the files, or pass orphans='warn'"
            raise DataError(self._archive, f"{problem}: {some_of(orphans)}", kind="invalid", fix=fix)
        if orphans and self._options.orphans == "warn":
            fix = "pass orphans='ignore' if that is intended"
            warn(f"{self._archive}: {problem} and are left out: {some_of(orphans)}", kind="notice", fix=fix)


def _listed(roles: Collection[str]) -> str:
    return ", ".join(sorted(roles)) or "extras alone"


class Kind(NamedTuple):
    """What all shards of one source must share. `roles` is None for packed ones."""

    classes: Classes
    roles: frozenset[str] | None

    def require_like(self, archive: str, first: "Kind", first_archive: str) -> None:
        if self.roles != first.roles:
            own, other = ("notes from pack" if kind.roles is None else _listed(kind.roles) for kind in (self, first))
            problem = f"its samples have {own}, but those of {first_archive} have {other}"
            raise DataError(archive, problem, kind="invalid", fix="read them as two sources")
        if self.classes._replace(recoding=None) != first.classes._replace(recoding=None):
            problem = f"it was packed with other classes than {first_archive}"
            raise DataError(archive, problem, kind="invalid", fix="read them as two sources")


def require_no_options(archive: str, options: Options) -> None:
    if options.given:
        raise ValueError(
            f"{archive} was written by pack and says itself how it is read; leave out {', '.join(options.given)}"
        )
