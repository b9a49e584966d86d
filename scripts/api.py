"""Writes the API reference, and records new public names in the frozen interface: python scripts/api.py

It refuses to record a change that would break a program, unless the changelog announces it.
tests/project/test_api.py fails until it has been run.
"""

import argparse
import ast
import inspect
import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import streamseg as ss
from streamseg._cli.main import command_line
from streamseg._inspection.checking.report import Finding
from streamseg._loading.waits import Waits
from streamseg._watching.profile import Stage

PROJECT = Path(__file__).resolve().parents[1]
FROZEN = PROJECT / "tests/fixtures/public_api.txt"
REFERENCE = PROJECT / "docs/api"
CHANGELOG = PROJECT / "CHANGELOG.md"
BREAKS_HEADING = "### Removed names and changed signatures"
HEADER = "# The public interface. `python scripts/api.py` adds to it. Never remove or change a line by hand.\n"

BUILT_BY_USERS = (
    *(ss.Sample, ss.Dense, ss.Instances, ss.Instances3d, ss.NestedTensor),
    *(ss.Frames, ss.PerPoint, ss.Polylines),
    *(ss.Stitcher, ss.Voxelization, ss.DataError),
    *(getattr(ss.writers, name) for name in ss.writers.__all__ if name != "Writer"),
)
"""The other classes' constructors are private."""
UNEXPORTED = {ss.Loader: Waits, ss.Report: Finding, ss.Profile: Stage}
"""Users get these only from the class beside them."""
FOR_OUR_LAYERS = {
    ss.Sample: """identity geometry fields decoder dropped original_semantic classes listed identified reidentified
        as_filler with_classes with_decoder with_geometry with_original with_views with_targets with_only_extras
        with_field with_dropped with_cloud decoded each_field changed moved after_losses chosen_objects chosen_points
        moved_points recolored rendered images sources canvas pixels movable_cloud checked_fill error history
        require_decoded with_weights is_mixed""",
    ss.Batch: "fields kinds histories originals classes with_classes map_tensors",
    ss.Field: "stays_beside_views assembled sources",
    ss.Stitched: "identity",
    ss.Dense: "of_bands",
    ss.Polylines: "map_tensors",
    ss.Voxels: "grid",
    ss.Move: """is_separable is_exact can_cut affine flips keeps_all_pixels instruction trace_back moved_box pending_on
        undone backwards central_steps grid inset makes_copies source_bounds without_copies""",
    ss.Canvas: """legend size ignore_index has_pixels matrix facts name birds_eye padding background box tint hatch
        is_stretched show_image add picked averaged rgb panels""",
    ss.Collation: """paths geometries dropped ignore_index dtype channels_last normalize_on_device name error drop
        is_sent renders""",
    ss.Decoder: "listed_objects listed_classes require_classes",
    ss.Decoding: "reads bands first_frame compare_places reduced aligns masks_nodata nodata band_paths",
    ss.Georeference: "after",
}
"""Members that the package's own layers use. They are neither documented nor promised."""
PROTOCOLS = ("__array__", "__enter__", "__getitem__", "__iter__", "__len__")
ALIKE = "the same"


class Entry(NamedTuple):
    page: str
    name: str
    form: str
    """A call's parameters in brackets, a command-line argument's traits, or nothing for an attribute."""
    text: str
    level: int = 2


def parameters(function):
    found = list(inspect.signature(function).parameters.values())
    bare = [one.replace(annotation=one.empty) for one in found if one.name != "self"]
    return str(inspect.Signature(bare))


def own_members(kind):
    """By name: what streamseg's classes define, as methods, properties, fields or in `__init__`."""
    members = {}
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith("streamseg."):
            continue
        names = [*vars(base), *vars(base).get("__annotations__", ())]
        constructor = vars(base).get("__init__")
        if inspect.isfunction(constructor) and constructor.__code__.co_filename.endswith(".py"):
            nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(constructor))))
            names += [n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
        members |= {name: getattr(kind, name, None) for name in names if name[0] != "_" or name in PROTOCOLS}
    hidden = {name for base in kind.__mro__ for name in FOR_OUR_LAYERS.get(base, "").split()}
    hidden |= {*dir(ss.Field)} - {*PROTOCOLS} if issubclass(kind, ss.Field) and kind is not ss.Field else set()
    hidden |= {*dir(ss.writers.Writer)} if ss.writers.Writer in kind.__mro__[1:] else set()
    return dict(sorted(item for item in members.items() if item[0] not in hidden))


def class_entries(page, kind, prefix=""):
    name = f"{prefix}.{kind.__name__}".lstrip(".")
    yield Entry(page, name, parameters(kind) if kind in BUILT_BY_USERS else "", kind.__doc__)
    for member, value in own_members(kind).items():
        form = parameters(value) if inspect.isfunction(value) or inspect.ismethod(value) else ""
        text = value.__doc__ if form or isinstance(value, property) else None
        yield Entry(page, f"{name}.{member}", form, text or "", 3)
    if kind in UNEXPORTED:
        yield from class_entries(page, UNEXPORTED[kind])


def command_entries(parser, summary):
    yield Entry("command", parser.prog, "", summary)
    place = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from command_entries(command, f"{command.description[0].upper()}{command.description[1:]}.")
        elif action.dest != "help":
            place += not action.option_strings
            traits = [f"place={place}"] * (not action.option_strings) + [f"values={action.nargs!r}"] * (
                action.nargs is not None
            )
            traits += [f"default={action.default!r}"] * (action.nargs != 0 and action.default is not None)
            text = (action.help or "").replace("%(default)s", str(action.default))
            for name in action.option_strings or [action.dest.upper()]:
                yield Entry("command", f"{parser.prog} {name}", f" [{', '.join(traits)}]" * bool(traits), text, 3)
                text = ALIKE
            for choice in action.choices or ():
                yield Entry("command", f"{parser.prog} {name}={choice}", "", "", 4)


def entries():
    for module in (ss, ss.sources, ss.recipes, ss.interop, ss.writers):
        prefix = module.__name__.removeprefix("streamseg").lstrip(".")
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value):
                own = prefix if module is ss.writers else ""
                yield from class_entries("pipe" if value is ss.Pipe else own or "classes", value, own)
            elif callable(value):
                yield Entry(prefix or "functions", f"{prefix}.{name}".lstrip("."), parameters(value), value.__doc__)
    yield from command_entries(command_line(), "Each command also takes `--help`.")


def interface():
    """Each public name's form."""
    return {entry.name: entry.form for entry in entries()}


def frozen():
    lines = FROZEN.read_text("utf-8").splitlines()[1:]
    return dict(re.fullmatch(r"(.*?)((?:\(| \[).*|)", line).groups() for line in lines)


def accepts_every_call(old, new):
    """Whether `new` only adds optional parameters to `old`, after the positional ones."""
    if old == new or not (old.startswith("(") and new.startswith("(")):
        return old == new
    (old_order, old_all), (new_order, new_all) = map(_parsed, (old, new))
    added = [new_all[name] for name in new_all.keys() - old_all.keys()]
    takes_any_name = any(name.startswith("**") for name in old_all)  # a new parameter would capture one of those
    is_kept = new_order[: len(old_order)] == old_order and old_all.items() <= new_all.items()
    return is_kept and None not in added and not (added and takes_any_name)


def _parsed(form):
    """The positional parameters' names, and every parameter's default as text, or None."""
    given = ast.parse(f"def f{form}: pass").body[0].args
    order = [one.arg for one in given.posonlyargs + given.args]
    defaults = [None] * (len(order) - len(given.defaults)) + given.defaults + given.kw_defaults
    names = order + [one.arg for one in given.kwonlyargs]
    rest = {f"{stars}{one.arg}": "" for stars, one in (("*", given.vararg), ("**", given.kwarg)) if one}
    return order, {name: value and ast.unparse(value) for name, value in zip(names, defaults, strict=True)} | rest


def announced(changelog):
    """The names that begin a bullet under the unreleased section's heading for breaks: - `a`, `b`: the upgrade step."""
    unreleased = changelog.partition("\n## Unreleased\n")[2].partition("\n## ")[0]
    section = unreleased.partition(f"\n{BREAKS_HEADING}\n")[2].partition("\n#")[0]
    subjects = re.findall(r"^- ((?:`[^`]+`,?\s*)+): +\S", section, re.MULTILINE)
    return {name.removeprefix("ss.") for subject in subjects for name in re.findall(r"`([^`]+)`", subject)}


def breaks(old, new, changelog=""):
    """What would break a program, and is not announced."""
    excused = announced(changelog)
    return [
        f"{name}{form} is gone" if name not in new else f"{name}{form} became {name}{new[name]}"
        for name, form in old.items()
        if name not in excused and (name not in new or not accepts_every_call(form, new[name]))
    ]


def markdown(docstring):
    """Its sections of arguments and attributes become lists."""
    lines = []
    for line in inspect.cleandoc(docstring).splitlines():
        if item := re.match(r"    ([\w*]+(?:, \w+)*): (.*)", line):
            line = f"- {', '.join(f'`{name}`' for name in item[1].split(', '))}: {item[2]}"
        elif line.startswith("    "):
            line = f"  {line.lstrip()}"
        if line not in ("Args:", "Attributes:"):
            lines.append(line)
    return "\n".join(lines)


def pages():
    """Each page's text, by its path."""
    texts = {}
    for page, name, form, text, level in entries():
        parts = texts.setdefault(
            page, [f"# API: {page}\n\nWritten by `scripts/api.py`. [The other pages](../api.md).\n"]
        )
        if page != "command":
            if text or level == 2:  # a class's own text covers its other members
                parts.append(f"\n{'#' * level} {name}\n\n".replace("__", r"\_\_"))
                parts += [f"`{name.rpartition('.')[2]}{form}`\n\n" * bool(form), f"{markdown(text)}\n"]
        elif level == 2:
            parts.append(f"\n## {name}\n\n{text}\n\n")
        elif level == 3 and text == ALIKE:
            parts[-1] = parts[-1].replace("- ", f"- `{name.split()[-1]}`, ", 1)
        elif level == 3:
            parts.append(f"- `{name.split()[-1]}`{': ' * bool(text)}{text}\n")
    return {REFERENCE / f"{page}.md": "".join(parts) for page, parts in texts.items()}


def main():
    now = interface()
    if broken := breaks(frozen(), now, CHANGELOG.read_text("utf-8")):
        advice = f'If users gain by it, add "- `NAME`: the upgrade step" under {BREAKS_HEADING!r} in {CHANGELOG.name}.'
        sys.exit("\n".join(["These would break programs, so nothing was written:", *broken, advice]))
    FROZEN.write_text(HEADER + "".join(f"{name}{form}\n" for name, form in now.items()), "utf-8")
    for path, text in pages().items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
