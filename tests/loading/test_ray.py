"""executor="ray". The checks are in programs/on_ray.py, which runs once, in a network of its own."""

import json
import re
from importlib.util import find_spec

import private_ray
import pytest
from support import PROJECT, python

PROGRAM = PROJECT / "tests/programs/on_ray.py"
pytestmark = pytest.mark.xdist_group("shared_memory")


@pytest.fixture(scope="module")
def results(shapes_folder, tmp_path_factory):
    if find_spec("ray") is None:
        pytest.skip("needs Ray, from scripts/install-peers")
    if private_ray.namespace() is None:
        pytest.skip("needs a network namespace, to keep Ray on loopback")
    scratch = tmp_path_factory.mktemp("ray")
    # By default Ray lowers its workers' priority, and the other tests would starve them.
    python(private_ray.__file__, PROGRAM, shapes_folder, scratch, RAY_worker_niceness="0")
    return json.loads((scratch / "results.json").read_text())


@pytest.mark.parametrize("name", re.findall(r"^def (check_\w+)", PROGRAM.read_text(), re.MULTILINE))
def test_on_a_cluster(results, name):
    assert not results[name], results[name]
