"""Checking every layout at a path, and mending the lines that load them."""

from collections import defaultdict
from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

from streamseg._inspection.checking.census import Census
from streamseg._inspection.checking.inventory import Inventory, Opened, open_source
from streamseg._inspection.checking.report import Finding, Report, from_error, from_warning
from streamseg._inspection.checking.run import take_census
from streamseg._inspection.layouts import Layout
from streamseg._listings.shards.notes import NOTES_NAME
from streamseg._pipe.pipe import Pipe
from streamseg._storage.patterns import find_shards
from streamseg._storage.tars import streamed_members
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample

Steps = Callable[[Pipe[Sample]], Pipe[Any]]


class Checked(NamedTuple):
    layout: Layout
    report: Report


def check_layouts(
    layouts: list[Layout], steps: Steps, workers: int | None, inventory: Inventory | None = None
) -> list[Checked]:
    """Each comes back with the options that its labels turned out to need, which are the same for all splits."""
    opened = [open_source(layout) for layout in layouts]
    layouts, censuses = list(layouts), [_census(source, steps, workers) for source in opened]

    def refuses(kind: str, at: int) -> bool:
        return ("error", kind) in censuses[at].findings.counts

    def examine_as(at: int, layout: Layout) -> None:
        opened[at] = open_source(layout)
        layouts[at], censuses[at] = layout, _census(opened[at], steps, workers)

    general = {
        at: layout.general for at, layout in enumerate(layouts) if layout.general and censuses[at].labels.codings
    }
    if any(refuses(kind, at) for at in general for kind in ("binary_label", "color_label")):
        for at, layout in general.items():
            examine_as(at, layout)
    plain = [at for at, layout in enumerate(layouts) if _takes_label_options(layout, censuses[at])]
    surveys = [censuses[at].labels for at in plain]
    homes = defaultdict(list)
    for at in plain:
        homes[layouts[at].home].append(censuses[at].labels)
    is_colored = any(survey.needs_palette for survey in surveys) or any(
        one.differs_from(other) for splits in homes.values() for one, other in combinations(splits, 2)
    )
    is_binary = any(survey.has_masks for survey in surveys) and not any(survey.shows_void for survey in surveys)
    if is_colored and all(survey.colors is not None for survey in surveys):
        colors, is_binary = sorted({color for survey in surveys for color in survey.colors or ()}), False
        problem = f"the labels are colour-coded, so the line numbers their {len(colors)} colours in sorted order"
        for at in plain:
            examine_as(at, layouts[at].given(palette=colors, class_names=None, num_classes=None))
            note = Finding("warning", "color_label", layouts[at].arguments[-1], problem, "put palette= in class order")
            censuses[at].findings.add(note)
    for at in plain:  # the source judges by a sample, but all files have now been seen
        settled: dict[str, Any] = {"palette": "indices"} if refuses("color_label", at) and not is_colored else {}
        if refuses("binary_label", at) and any(survey.shows_void for survey in surveys):
            settled["ignore_index"] = 255
        if settled:
            examine_as(at, layouts[at].given(**settled))
    if inventory is not None:
        named = [finding.path for census in censuses for finding in census.findings.kept]
        for at, finding in inventory.findings(opened, named):
            censuses[at].findings.add(finding)
    reports = [census.conclude() for census in censuses]

    mended = {"label_map": {255: 1}} if is_binary else {}
    largest_classes = {at: censuses[at].largest_class() for at in plain}
    is_sound = all(kind == "binary_label" for at in plain for kind in reports[at].counts["error"])
    for at in plain:
        is_counted = (
            layouts[at].options.keys() & {"num_classes", "class_names", "palette"} or layouts[at].source == "shards"
        )
        # Scans side by side are seldom splits of one set, since each task has its own structures.
        alike = (other for other in plain if layouts[at].source != "slices" or layouts[other].home == layouts[at].home)
        largest = max([len(mended) or -1, *(largest_classes[other] for other in alike)])
        number = {"num_classes": largest + 1} if is_sound and not is_counted and 0 <= largest < 255 else {}
        layouts[at] = layouts[at].given(**number, **mended)
    return list(map(Checked, layouts, reports))


def _takes_label_options(layout: Layout, census: Census) -> bool:
    if layout.source == "shards" and census.labels.codings:
        return next(streamed_members(find_shards(layout.arguments[0])[1][0]), ("",))[0] != NOTES_NAME
    if layout.source in ("parquet", "slices"):
        return bool(census.labels.codings)
    return layout.source in ("segmentation", "table") and not layout.options.keys() & {"class_masks", "run_lengths"}


def _census(source: Opened, steps: Steps, workers: int | None) -> Census:
    layout, pipe, witness, _ = source
    census = Census(Classes()) if pipe is None else take_census(steps(pipe), workers, True)
    census.findings.add(*map(from_error, witness.errors))
    # What a source sums up in one warning, the census may have named file by file.
    named = {kind for _, kind in census.findings.counts} & {"orphan"}
    for warning in witness.warnings:
        path = next((str(given) for given in layout.arguments[::-1] if str(warning).startswith(str(given))), "")
        if (finding := from_warning(warning, path)).kind not in named:
            census.findings.add(finding)
    return census
