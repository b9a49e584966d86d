import importlib
import os
import sys
from pathlib import Path
from unittest.mock import MagicMock

os.environ.update(
    NO_ALBUMENTATIONS_UPDATE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1", GLOO_SOCKET_IFNAME="lo"
)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

import pytest
from hypothesis import HealthCheck, settings

import streamseg as ss
from streamseg._inspection.generated import CLASS_NAMES, write_shapes

pytest_plugins = ["stages"]

settings.register_profile(
    "quick", deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_configure(config):
    # In pyproject.toml, this would import streamseg before NUMBA_BOUNDSCHECK is set. Checked kernels would then be
    # cached under the fast ones' names.
    config.addinivalue_line("filterwarnings", "error::streamseg.DataWarning")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One of these files watches /dev/shm and the others write to it, so they never run side by side."""
    for item in items:
        if item.path.stem in ("test_processes", "test_torch_loaders", "test_distributed", "test_docs"):
            item.add_marker(pytest.mark.xdist_group("shared_memory"))


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    """Indexes and remote bytes stay out of the user's own cache."""
    os.environ["STREAMSEG_CACHE_DIR"] = str(tmp_path_factory.mktemp("node"))


@pytest.fixture(scope="session")
def shared():
    """The folder with real data and reference results."""
    folder = Path(os.environ.get("STREAMSEG_SHARED", Path(__file__).resolve().parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("needs real data in ../shared, or in STREAMSEG_SHARED")
    return folder


@pytest.fixture(scope="session")
def data(shared):
    return shared / "data"


@pytest.fixture(scope="session")
def shapes_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder, count=23)
    return folder


@pytest.fixture
def shapes(shapes_folder):
    """A source of 23 generated JPEG and PNG pairs."""
    return ss.sources.segmentation(shapes_folder / "images", shapes_folder / "labels", class_names=CLASS_NAMES)


@pytest.fixture(scope="session")
def mmseg():
    """mmsegmentation 0.30's pipeline steps."""
    return pytest.importorskip("mmseg.datasets.pipelines", reason="needs scripts/install-mmsegmentation")


@pytest.fixture
def mmseg_models(mmseg, monkeypatch):
    try:
        importlib.import_module("mmcv._ext")
    except ImportError:  # mmseg.models imports mmcv's compiled operators, none of which the tests use
        monkeypatch.setitem(sys.modules, "mmcv._ext", MagicMock())
    return importlib.import_module("mmseg.models")


@pytest.fixture(scope="session")
def coco_val(data):
    return data / "coco/val2017", data / "coco/annotations/instances_val2017.json"


@pytest.fixture(scope="session")
def coco_panoptic(data):
    return data / "coco_panoptic/val2017", data / "coco_panoptic/annotations/panoptic_val2017.json"
