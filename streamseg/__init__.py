"""A fast, reproducible DataPipes loader for segmentation, detection and LiDAR."""

from importlib.metadata import version as _version

from streamseg import interop, recipes, sources
from streamseg._batching.voxelization import Voxelization
from streamseg._errors import DataError, DataWarning
from streamseg._inspection.checking.report import Report
from streamseg._inspection.checking.run import check
from streamseg._inspection.objects import build_object_store
from streamseg._inspection.profile import Profile
from streamseg._loading.loader import Loader
from streamseg._pipe.balancing import balanced_weights
from streamseg._pipe.combining import concat, mix
from streamseg._pipe.custom import functional_pipe
from streamseg._pipe.packing import pack
from streamseg._pipe.pipe import Pipe
from streamseg._pipe.stitcher import Stitcher
from streamseg._structures.batch import Batch
from streamseg._structures.dense import Dense
from streamseg._structures.instances import Instances, Instances3d
from streamseg._structures.meta import Meta
from streamseg._structures.mosaic import Stitched
from streamseg._structures.nested_tensor import NestedTensor
from streamseg._structures.points import Points
from streamseg._structures.sample import Sample
from streamseg._structures.voxels import Voxels

__version__ = _version("streamseg")
__all__ = [
    "Batch",
    "DataError",
    "DataWarning",
    "Dense",
    "Instances",
    "Instances3d",
    "Loader",
    "Meta",
    "NestedTensor",
    "Pipe",
    "Points",
    "Profile",
    "Report",
    "Sample",
    "Stitched",
    "Stitcher",
    "Voxelization",
    "Voxels",
    "balanced_weights",
    "build_object_store",
    "check",
    "concat",
    "functional_pipe",
    "interop",
    "mix",
    "pack",
    "recipes",
    "sources",
]
