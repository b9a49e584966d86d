"""CI's two stages together run every test once."""

import subprocess
import sys

from support import environment

TESTS = """
import os, pytest

def ran(name):
    with open("ran", "a") as file:
        print(name, file=file)

def test_plain():
    ran("plain")

@pytest.mark.xdist_group("group")
def test_grouped():
    ran("grouped")

def test_peer():
    pytest.importorskip("made_up_peer")
    ran("peer")

@pytest.mark.skipif(True, reason="needs a GPU")
def test_gpu():
    ran("gpu")
"""
MODULE = """
import pytest
from test_most import ran

pytest.importorskip("made_up_peer")

def test_module():
    ran("module")
"""


def stage(folder, option):
    """Whether it passes, the tests that ran, and what it printed."""
    (folder / "ran").write_text("")
    command = [sys.executable, "-m", "pytest", "-p", "stages", "-p", "xdist", "-n", "1", "--dist", "loadgroup", option]
    variables = environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=200)
    return done.returncode == 0, sorted((folder / "ran").read_text().split()), done.stdout


def test_the_second_stage_runs_the_rest_and_may_skip_only_for_a_gpu(tmp_path):
    (tmp_path / "test_most.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text(MODULE)
    assert stage(tmp_path, "--write-passed=passed")[:2] == (True, ["grouped", "plain"])

    passes, ran, printed = stage(tmp_path, "--all-but=passed")
    assert (passes, ran) == (False, [])
    assert "ERROR test_module.py" in printed
    assert "FAILED test_most.py::test_peer" in printed

    (tmp_path / "made_up_peer.py").touch()
    assert stage(tmp_path, "--all-but=passed")[:2] == (True, ["module", "peer"])

    (tmp_path / "test_excused.py").write_text("import pytest\n@pytest.mark.xfail\ndef test_broken(): assert 0")
    passes, _, printed = stage(tmp_path, "--all-but=passed")
    assert not passes
    assert "FAILED test_excused.py" in printed
