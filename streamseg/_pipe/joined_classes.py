"""The classes of several pipes that are joined. An id must mean one thing in all of them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, zip_longest

from streamseg._arguments import ordered_names
from streamseg._errors import DataError
from streamseg._fields.targets import Targets
from streamseg._loading.program import Program
from streamseg._pipe.pipe import Pipe
from streamseg._structures.classes import Classes, common_recoding, default_ignore_index
from streamseg._structures.sample import Sample

_ALIGN = (
    "give the sources the same class_names, with label_map where their ids differ; or renumber the labels in a map, "
    "and give concat or mix the common class_names="
)


def joined_classes(programs: Mapping[str, Program], class_names: Sequence[str] | None) -> Classes:
    known = {name: program.classes for name, program in programs.items() if program.classes.number is not None}
    if class_names is None:
        classes = _merged(known) if known else next(iter(programs.values())).classes
    else:
        classes = _stated(class_names, {name: own for name, own in known.items() if not programs[name].has_user_code})
    ignored, counts = _common_ignore_index(programs), [own.number or 0 for own in known.values()]
    is_new_class = counts and max(counts) <= ignored < (classes.number or 0)
    if is_new_class and any(_used_ignore_index(program) is not None for program in programs.values()):
        raise ValueError(
            f"the pipes ignore {ignored}, which class_names makes a class; give the sources "
            f"ignore_index={default_ignore_index(classes.number)}"
        )
    _require_like_targets(programs, classes)
    recodings = (own.recoding for own in (one.classes for one in programs.values()) if own.number or own.recoding)
    return classes._replace(ignore_index=ignored, recoding=common_recoding(recodings))


def _merged(known: Mapping[str, Classes]) -> Classes:
    distinct = {classes: name for name, classes in known.items()}
    for (one, name), (other, other_name) in combinations(distinct.items(), 2):
        if clash := _clash(one, other):
            raise ValueError(f"pipes {name!r} and {other_name!r} have different classes: {clash}; {_ALIGN}")
    largest = max(known.values(), key=lambda classes: (classes.number, bool(classes.names), bool(classes.palette)))
    columns = zip_longest(*(classes.names or () for classes in known.values()), fillvalue="")
    return largest._replace(
        names=tuple(next(filter(None, names), "") for names in columns) or None,
        category_ids=largest.category_ids if len({classes.category_ids for classes in distinct}) == 1 else None,
    )


def _stated(class_names: Sequence[str], unmapped: Mapping[str, Classes]) -> Classes:
    names = ordered_names("class_names", class_names)
    for name, own in unmapped.items():
        clash = f"it has {own.number} classes" if (own.number or 0) > len(names) else _renamed(own.names or (), names)
        if clash:
            raise ValueError(
                f"class_names does not fit pipe {name!r}: {clash}; it translates no label, so renumber that pipe's "
                "with label_map or in a map"
            )
    return Classes(len(names), names)


def _clash(one: Classes, other: Classes) -> str:
    """How they disagree, or nothing."""
    if one.names and other.names:
        return _renamed(one.names, other.names)
    if one.number != other.number:
        return f"{one.number} against {other.number}, with no names to match them by"
    if one.palette and other.palette and one.palette != other.palette and sorted(one.palette) == sorted(other.palette):
        return "their palettes list the same colours in another order"
    return ""


def _renamed(one: Sequence[str], other: Sequence[str]) -> str:
    """An empty name marks an id that a set does not use."""
    ours, theirs = ([name.casefold() for name in names] for names in (one, other))
    for number, (our, their) in enumerate(zip(ours, theirs, strict=False)):
        if our and their and our != their:
            return f"id {number} is {one[number]!r} against {other[number]!r}"
    alike = {our for our, their in zip(ours, theirs, strict=False) if our == their}
    if moved := set(ours) & set(theirs) - alike - {""}:
        return f"{min(moved)!r} is id {ours.index(min(moved))} against {theirs.index(min(moved))}"
    return ""


def _require_like_targets(programs: Mapping[str, Program], classes: Classes) -> None:
    """A batch stacks them. Only if the listings disagree is a sample loaded, since a map may have mended that."""
    for first in (_first_listed, _first_decoded):
        shapes = {}
        for name, program in programs.items():
            if (sample := first(program)) and isinstance(targets := sample.extras.get("targets"), Targets):
                shapes[targets.array.shape] = f"pipe {name!r} has {targets.array.shape}"
                if targets.are_classes and classes.number:
                    shapes.setdefault((classes.number,), f"there are {classes.number} classes")
        if len(shapes) < 2:
            return
    raise ValueError(
        f"the targets differ in shape: {' and '.join(shapes.values())}; give the sources the same class_names or "
        "targets, or give the targets one shape in a map"
    )


def _first_listed(program: Program) -> Sample | None:
    """None if that would read a file or run a user's code."""
    listing = program.source.plan and program.source.plan.listing
    if listing and not listing.decodes and not getattr(listing.reader, "has_user_code", False):
        with suppress(DataError):
            return listing.sample(0)
    return None


def _first_decoded(program: Program) -> Sample | None:
    with suppress(DataError, IndexError):
        if isinstance(sample := Pipe[object](replace(program, error_limit=None)).decode()[0], Sample):
            return sample
    return None


def _common_ignore_index(programs: Mapping[str, Program]) -> int:
    stated = {program.classes.ignore_index for program in programs.values()}
    if len(stated) == 1:
        return stated.pop()
    used = {value: name for name, program in programs.items() if (value := _used_ignore_index(program)) is not None}
    if len(used) > 1:
        found = " and ".join(f"{value} in pipe {name!r}" for value, name in used.items())
        raise ValueError(
            f"the pipes ignore different values, {found}, so a loss would count one as a class; give the sources one "
            "ignore_index, with label_map where their files store another value"
        )
    return next(iter(used), max(stated))


def _used_ignore_index(program: Program) -> int | None:
    """None if it has no labels for pixels or points, which only a decoded sample can tell."""
    if (sample := _first_decoded(program)) is None:
        return program.classes.ignore_index
    return None if sample.semantic is None and sample.point_labels is None else sample.ignore_index
