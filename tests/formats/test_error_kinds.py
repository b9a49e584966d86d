"""Errors and warnings say their kind and their fix where they are raised, and keep them wherever they go."""

import ast
import pickle
import re
from contextlib import suppress

import pytest
import torch
from support import PROJECT, noise, save

import streamseg as ss
from streamseg._cli.main import main
from streamseg._errors import restated

READERS = ("_formats", "_storage", "_decoders", "_listings", "sources", "_inspection")


def sites():
    """Each DataError and warning that a check can meet: its place, what is called, and its keywords."""
    for file in (file for name in READERS for file in (PROJECT / "streamseg" / name).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("DataError", "Missing", "warn"):
                yield f"{file.name}:{node.lineno}", node.func.id, {word.arg: word.value for word in node.keywords}


def test_every_site_names_a_kind_of_the_manual_and_every_error_a_fix():
    table = (PROJECT / "docs/checking.md").read_text().partition("## Findings")[2].partition("## JSON")[0]
    listed = set(re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\|[^|]*", table))))
    found = list(sites())
    assert len(found) > 100
    assert [place for place, _, words in found if "kind" not in words] == []
    assert [place for place, called, words in found if called != "warn" and "fix" not in words] == []
    assert {words["kind"].value for *_, words in found if isinstance(words.get("kind"), ast.Constant)} <= listed


@pytest.fixture
def broken(tmp_path):
    save(tmp_path / "a.png", noise(2, 2, 3))
    (tmp_path / "b; c.png").touch()
    return ss.sources.images(tmp_path).decode()


def told(error):
    return error.path.rpartition("/")[2], error.kind, error.fix, error.problem


EMPTY = ("b; c.png", "unreadable", "replace it", "expected an image, found an empty file; replace it")


def test_they_survive_pickling_and_restating(broken):
    with pytest.raises(ss.DataError) as caught:
        broken[1]
    assert told(pickle.loads(pickle.dumps(caught.value))) == told(restated(caught.value)) == EMPTY
    assert str(restated(caught.value, "so ", "!")).endswith(": so expected an image, found an empty file!; replace it")
    warning = pickle.loads(pickle.dumps(ss.DataWarning("a\x1b", "orphan", "add it")))
    assert (str(warning), warning.kind, warning.fix) == ("a\\x1b; add it", "orphan", "add it")


def test_they_survive_worker_processes(broken):
    with pytest.raises(ss.DataError) as ours, broken.loader(1, executor="processes") as loader:
        list(loader)
    with pytest.raises(ss.DataError) as torchs:
        list(torch.utils.data.DataLoader(broken.batch(1), batch_size=None, num_workers=1))
    assert told(ours.value) == told(torchs.value) == EMPTY


@pytest.mark.filterwarnings("ignore::streamseg.DataWarning")
@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_loader_keeps_them(broken, executor):
    with broken.replace_errors(1).batch(2).loader(1, executor=executor) as loader:
        list(loader)
        assert list(map(told, loader.errors)) == [EMPTY]


@pytest.mark.parametrize("name", ["a.tar.zst", "a.TGZ/images"])
def test_a_compressed_tar_file_is_named_as_no_folder(tmp_path, name):
    (tmp_path / name.partition("/")[0]).touch()
    with pytest.raises(ss.DataError, match="decompress it"):
        ss.sources.images(tmp_path / name)


COMMANDS = ["check", "check --json", "check \x1b[2J", "show --steps", "show --key=\x1b", "pack out\x1b", "index"]


@pytest.mark.filterwarnings("default::streamseg.DataWarning")
@pytest.mark.parametrize("line", [*COMMANDS, "bench --seconds=.01 --workers=0", "demo --seconds=.01"])
def test_no_name_steers_the_terminal(tmp_path, monkeypatch, capsys, line):
    command, *arguments = line.split()
    root = tmp_path / "set\x1b[2J"
    for name in ("images/a\x1b.png", "images/orphan\x1b.png", "labels/a\x1b.png"):
        save(root / name, noise(8, 8, high=2))
    (root / "classes.txt").write_text("sky\x1b[2J\nsea\x9b\n", "utf-8")
    monkeypatch.chdir(tmp_path)
    with suppress(SystemExit):
        main([command, str(root), *arguments])
    printed = "".join(capsys.readouterr())
    assert re.search(r"\\(x|u00)1b", printed)
    assert not re.search("[\x1b\x9b]", printed)
