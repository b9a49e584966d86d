"""A fast, reproducible DataPipes loader for segmentation, detection and LiDAR."""

from importlib.metadata import version as _version
from typing import TYPE_CHECKING

from streamseg._collector import collector_paused as _collector_paused

with _collector_paused():
    from streamseg import interop, recipes, sources, writers
    from streamseg._batching.voxelization import Voxelization
    from streamseg._drawing.canvas import Canvas
    from streamseg._errors import DataError, DataWarning
    from streamseg._fields.collation import Collation
    from streamseg._fields.dense import Dense
    from streamseg._fields.field import Field
    from streamseg._fields.frames import Frames
    from streamseg._fields.instances import Instances, Instances3d
    from streamseg._fields.nested_tensor import NestedTensor
    from streamseg._fields.per_point import PerPoint
    from streamseg._fields.points import Points
    from streamseg._fields.polylines import Polylines
    from streamseg._fields.targets import Targets
    from streamseg._fields.voxels import Voxels
    from streamseg._lazy import deferred_exports
    from streamseg._loading.loader import Loader
    from streamseg._pipe.pipe import Pipe
    from streamseg._pipe.registering import functional_pipe
    from streamseg._rendering.moves import Move
    from streamseg._structures.batch import Batch
    from streamseg._structures.decoder import Decoder, Decoding
    from streamseg._structures.georeference import Georeference
    from streamseg._structures.meta import Meta
    from streamseg._structures.sample import Sample

if TYPE_CHECKING:
    from streamseg._inspection.checking.report import Report
    from streamseg._inspection.checking.run import check
    from streamseg._inspection.objects import build_object_store
    from streamseg._pipe.balancing import balanced_weights, class_balanced
    from streamseg._pipe.combining import concat, mix, mix_batches
    from streamseg._pipe.packing import pack
    from streamseg._pipe.stitcher import Stitcher
    from streamseg._structures.stitching import Stitched
    from streamseg._watching.profile import Profile
else:
    __getattr__, __dir__ = deferred_exports(__name__)

__version__ = _version("streamseg")
__all__ = [
    "Batch",
    "Canvas",
    "Collation",
    "DataError",
    "DataWarning",
    "Decoder",
    "Decoding",
    "Dense",
    "Field",
    "Frames",
    "Georeference",
    "Instances",
    "Instances3d",
    "Loader",
    "Meta",
    "Move",
    "NestedTensor",
    "PerPoint",
    "Pipe",
    "Points",
    "Polylines",
    "Profile",
    "Report",
    "Sample",
    "Stitched",
    "Stitcher",
    "Targets",
    "Voxelization",
    "Voxels",
    "balanced_weights",
    "build_object_store",
    "check",
    "class_balanced",
    "concat",
    "functional_pipe",
    "interop",
    "mix",
    "mix_batches",
    "pack",
    "recipes",
    "sources",
    "writers",
]
