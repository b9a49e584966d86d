"""Telling a sample or a batch its source's names and colours."""

from typing import Any

from streamseg._structures.batch import Batch
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample


def with_classes(value: Any, classes: Classes) -> Any:
    """It is done last, so that workers never send them."""
    is_shown = (classes.names or classes.palette) and isinstance(value, Sample | Batch)
    return value.with_classes(classes) if is_shown else value
