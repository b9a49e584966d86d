"""nuScenes' devkit, and mmdetection3d's CenterPoint."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support import PROJECT, environment, python


def test_frames_scores_and_losses_equal_the_devkits_and_mmdetection3ds(tmp_path):
    toolboxes = Path(os.environ.get("STREAMSEG_OPENMMLAB", Path(sys.prefix) / "openmmlab"))
    if not (toolboxes / "mmdet3d").is_dir():
        pytest.skip("needs scripts/install-peers")
    path = os.pathsep.join([str(toolboxes), str(PROJECT / "fuzz"), environment()["PYTHONPATH"]])
    python(PROJECT / "tests/programs/lidar_peers.py", tmp_path, PYTHONPATH=path, CUDA_VISIBLE_DEVICES="")
    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results) == 15
    for name, (theirs, ours) in results.items():
        assert np.size(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-3 if "loss" in name else 1e-4, err_msg=name)
