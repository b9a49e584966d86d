"""Checking every layout at a path, and mending the lines that load them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from streamseg._errors import DataError
from streamseg._formats.witness import witnessed
from streamseg._inspection.checking.census import Census
from streamseg._inspection.checking.report import Finding, Report, from_error, from_warning
from streamseg._inspection.checking.run import take_census, warnings_to_witness
from streamseg._inspection.layouts import Layout
from streamseg._pipe.pipe import Pipe
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample

Steps = Callable[[Pipe[Sample]], Pipe[Any]]


class Checked(NamedTuple):
    layout: Layout
    report: Report


def check_layouts(layouts: list[Layout], steps: Steps, workers: int | None) -> list[Checked]:
    """Each comes back with the options that its labels turned out to need, which are the same for all splits."""
    censuses = [_census(layout, steps, workers) for layout in layouts]
    plain = [at for at, layout in enumerate(layouts) if layout.source in ("segmentation", "table")]
    layouts, surveys = list(layouts), [censuses[at].labels for at in plain]
    if any(survey.needs_palette for survey in surveys) and all(survey.colors is not None for survey in surveys):
        colors = sorted({color for survey in surveys for color in survey.colors or ()})
        problem = f"the labels are colour-coded, so the line numbers their {len(colors)} colours in sorted order"
        for at in plain:
            layouts[at] = layouts[at].given(palette=colors, class_names=None, num_classes=None)
            censuses[at] = _census(layouts[at], steps, workers)
            note = Finding("warning", "color_label", layouts[at].arguments[-1], problem, "put palette= in class order")
            censuses[at].findings.add(note)
    reports = [census.conclude() for census in censuses]

    mended: dict[str, Any] = {}
    if any(censuses[at].labels.is_binary for at in plain):
        mended = {"label_map": {255: 1}}
    largest = max([len(mended) or -1, *(censuses[at].largest_class() for at in plain)])
    for at in plain:
        is_counted = layouts[at].options.keys() & {"num_classes", "class_names", "palette"}
        is_sound = all(kind == "binary_label" for other in plain for kind in reports[other].counts["error"])
        number = {"num_classes": largest + 1} if is_sound and not is_counted and 0 <= largest < 255 else {}
        layouts[at] = layouts[at].given(**number, **mended)
    return list(map(Checked, layouts, reports))


def _census(layout: Layout, steps: Steps, workers: int | None) -> Census:
    pipe = None
    with warnings_to_witness(), witnessed() as witness:
        try:
            pipe = layout.given().pipe  # a copy, since this pipe lacks the records that were passed over
        except DataError as error:
            witness.errors.append(error)
    census = Census(Classes()) if pipe is None else take_census(steps(pipe), workers, True)
    census.findings.add(*map(from_error, witness.errors))
    # What a source sums up in one warning, the census may have named file by file.
    named = {kind for _, kind in census.findings.counts} & {"orphan", "color_label"}
    for message in witness.warnings:
        path = next((str(given) for given in layout.arguments[::-1] if message.startswith(str(given))), "")
        if (finding := from_warning(message, path)).kind not in named:
            census.findings.add(finding)
    return census
