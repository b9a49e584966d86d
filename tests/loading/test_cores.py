"""The default number of workers, on a node of 64 cores."""

import os

import pytest

from streamseg._loading import cores


@pytest.fixture
def node(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "LOCAL_WORLD_SIZE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)

    def workers(files=None, allowed=64, **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        for name, value in variables.items():
            monkeypatch.setenv(name if name.startswith("LOCAL") else f"SLURM_{name}", str(value))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)
        return cores.default_workers()

    return workers


VERSION_1 = {"own": "5:cpuset:/a\n4:cpu,cpuacct:/docker/a", "cpu,cpuacct/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"own": "0::/", "cpu.max": "max 100000"}, 8),
        ({"own": "0::/", "cpu.max": "250000 100000"}, 3),
        ({"own": "0::/", "cpu.max": "10000 100000"}, 1),
        ({"own": "0::/pod/a", "pod/cpu.max": "200000 100000", "pod/a/cpu.max": "600000 100000"}, 2),
        ({"own": "0::/pod/a", "other/cpu.max": "200000 100000"}, 8),
        (VERSION_1 | {"cpu,cpuacct/cpu.cfs_quota_us": 400000}, 4),
        (VERSION_1 | {"cpu,cpuacct/cpu.cfs_quota_us": -1}, 8),
    ],
)
def test_cgroup_quotas(node, files, expected):
    assert node(files) == expected


def test_ranks_share_a_quota(node):
    assert node({"own": "0::/", "cpu.max": "1200000 100000"}, LOCAL_WORLD_SIZE=4) == 3


@pytest.mark.parametrize(
    ("allowed", "variables", "expected"),
    [
        (16, {"LOCAL_WORLD_SIZE": 4}, 4),
        (16, {"NTASKS_PER_NODE": 8}, 2),
        (16, {"STEP_TASKS_PER_NODE": "8(x2),4", "NODEID": 1}, 2),
        (16, {"STEP_TASKS_PER_NODE": "8(x2),4", "NODEID": 2}, 4),
        (6, {"STEP_TASKS_PER_NODE": 4, "CPUS_ON_NODE": 24}, 6),  # each task is bound to its own cores
        (64, {"STEP_TASKS_PER_NODE": 4, "CPUS_ON_NODE": 64, "CPUS_PER_TASK": 3}, 3),
        (24, {"STEP_TASKS_PER_NODE": 1, "CPUS_PER_TASK": 24, "LOCAL_WORLD_SIZE": 8}, 3),  # torchrun under srun
        (6, {"STEP_TASKS_PER_NODE": 4, "CPUS_ON_NODE": 24, "LOCAL_WORLD_SIZE": 4}, 6),  # the same four, named twice
        (16, {"TASKS_PER_NODE": 16, "CPUS_ON_NODE": 16}, 8),  # one program in a batch script
        (4, {"NTASKS_PER_NODE": "", "LOCAL_WORLD_SIZE": "0", "CPUS_PER_TASK": "x"}, 4),
    ],
)
def test_slurm_and_torchrun(node, allowed, variables, expected):
    assert node(allowed=allowed, **variables) == expected
