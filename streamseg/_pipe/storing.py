"""The methods that keep samples on disk."""

from streamseg._pipe.base import PipeBase


class StoringMethods(PipeBase):
    pass
