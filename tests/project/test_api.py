"""A program written against any release keeps working, and the reference is true."""

import inspect

import api
import pytest
from support import numbered
from torch.utils.data import IterDataPipe, functional_datapipe

import streamseg as ss
from streamseg._cli.main import main


def test_no_public_name_is_removed_or_changed():
    broken = api.breaks(api.frozen(), api.interface(), api.CHANGELOG.read_text("utf-8"))
    assert broken == [], "keep the old form, or announce the break in CHANGELOG.md"


def test_new_public_names_are_frozen():
    assert api.interface() == api.frozen(), "make it private, or to keep it for ever run `python scripts/api.py`"


def test_the_reference_is_current():
    written = {path: path.read_text("utf-8") for path in api.REFERENCE.glob("*.md")}
    assert written == api.pages(), "run `python scripts/api.py`"


@pytest.mark.parametrize("module", [ss, ss.sources, ss.recipes, ss.interop])
def test_a_module_shows_only_what_it_exports(module):
    assert sorted(name for name in dir(module) if name[0] != "_") == sorted(module.__all__)
    assert all(inspect.getdoc(getattr(module, name)) for name in module.__all__)


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        ("(a, b=1, *, c=2, d=3)", True),
        ("(a, b=1, d=3, *, c=2)", True),
        ("(a, b=1, c=2)", True),
        ("(a, b=1, *, c=2, d)", False),
        ("(a, d=3, b=1, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, b=1, *, c=3)", False),
        ("(x, b=1, *, c=2)", False),
        ("(a, b=1)", False),
        ("", False),
    ],
)
def test_only_new_optional_parameters_count_as_compatible(new, is_kept):
    assert (api.breaks({"f": "(a, b=1, *, c=2)"}, {"f": new}) == []) == is_kept
    assert api.breaks({"f": new}, {"g": new}) == [f"f{new} is gone"]


CHANGES = f"""# Changelog

## Unreleased

### Changed

- `elsewhere`: it rounds differently.

{api.BREAKS_HEADING}

- `ss.gone`, `Pipe.crop`,
  `streamseg pack --fast`: use `mentioned` instead.
- `unexplained`:

### Added

- `later`: it is new.

## 0.2.0

{api.BREAKS_HEADING}

- `released`: leave it out.
"""


@pytest.mark.parametrize("new_form", [None, "(b)"])
def test_only_the_breaks_that_the_changelog_announces_are_accepted(new_form):
    accepted = ["gone", "Pipe.crop", "streamseg pack --fast"]
    refused = ["elsewhere", "mentioned", "unexplained", "later", "released", "crop", "Pipe", "Pipe.crop_more"]
    old = dict.fromkeys(accepted + refused, "(a)")
    new = dict.fromkeys(old, new_form) if new_form else {}
    assert [line.partition("(")[0] for line in api.breaks(old, new, CHANGES)] == refused


def test_the_script_records_a_break_once_it_is_announced(tmp_path, monkeypatch):
    before = api.FROZEN.read_text("utf-8") + "gone(a)\n"
    for name, text in (("FROZEN", before), ("CHANGELOG", CHANGES.replace("ss.gone", "other"))):
        monkeypatch.setattr(api, name, tmp_path / name)
        (tmp_path / name).write_text(text, "utf-8")
    monkeypatch.setattr(api, "REFERENCE", tmp_path)
    with pytest.raises(SystemExit, match=r"gone\(a\) is gone"):
        api.main()
    assert api.FROZEN.read_text("utf-8") == before
    api.CHANGELOG.write_text(CHANGES, "utf-8")
    api.main()
    assert api.frozen() == api.interface()


def test_a_flag_cannot_be_shortened_since_a_later_one_may_begin_alike():
    with pytest.raises(SystemExit, match="2"):
        main(["check", "anywhere", "--stri"])


@pytest.mark.parametrize("name", ["random_flip", "show", "class_names", "zip", "fork", "sharding_filter"])
def test_a_built_ins_name_cannot_be_registered(name):
    with pytest.raises(ValueError, match="built-in"):
        ss.functional_pipe(name)


def test_a_datapipe_that_a_built_in_would_hide_is_named(monkeypatch):
    monkeypatch.setattr(IterDataPipe, "functions", dict(IterDataPipe.functions))

    @functional_datapipe("take")
    class Take(IterDataPipe):
        pass

    with pytest.raises(ValueError, match="rename yours"):
        numbered(3).take(1)


def test_a_pipe_is_not_built_from_items():
    with pytest.raises(TypeError, match=r"ss\.sources\.samples"):
        ss.Pipe([ss.Sample()])
