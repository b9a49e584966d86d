"""A fast, reproducible DataPipes loader for segmentation and detection."""

from importlib.metadata import version as _version

from streamseg import interop, recipes, sources
from streamseg._errors import DataError, DataWarning
from streamseg._loading.loader import Loader
from streamseg._pipe.pipe import Pipe
from streamseg._structures.batch import Batch
from streamseg._structures.dense import Dense
from streamseg._structures.instances import Instances
from streamseg._structures.meta import Meta
from streamseg._structures.nested_tensor import NestedTensor
from streamseg._structures.sample import Sample

__version__ = _version("streamseg")
__all__ = [
    "Batch",
    "DataError",
    "DataWarning",
    "Dense",
    "Instances",
    "Loader",
    "Meta",
    "NestedTensor",
    "Pipe",
    "Sample",
    "interop",
    "recipes",
    "sources",
]
