"""Our loader as Hugging Face's Trainer sees it, in training and in evaluation."""

from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from streamseg._loading.loader import Loader
from streamseg._structures.tree import map_tensors
from streamseg.interop._huggingface import ModelInputs

_THEIR_PADDING = -100


class Inputs:
    """Attributes:
    first_epoch: The loader's epoch that the Trainer calls 0.
    """

    def __init__(self, loader: Loader[Any]) -> None:
        self.loader, self.dataset, self.first_epoch = loader, loader.dataset, 0

    def __iter__(self) -> Iterator[ModelInputs]:
        return map(_model_inputs, self.loader)

    def __len__(self) -> int:
        return len(self.loader)

    def __bool__(self) -> bool:
        return True

    @property
    def steps(self) -> int | None:
        """In an epoch, if that is known."""
        try:
            return len(self.loader)
        except TypeError:
            return None

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(self.first_epoch + epoch)


def _model_inputs(batch: object) -> ModelInputs:
    if not isinstance(batch, Mapping):
        raise TypeError(
            f"the Trainer needs the model's arguments, but the pipe gives a {type(batch).__name__}; end it with "
            ".batch(size).map(functools.partial(ss.interop.to_huggingface, task=...))"
        )
    inputs = ModelInputs(batch)
    if (is_filler := inputs.pop("is_filler", getattr(batch, "is_filler", None))) is not None:
        inputs.is_filler = is_filler
    return inputs


class Evaluation(Inputs):
    """One pass, which gathers the ranks' results without the fillers."""

    def __init__(self, inputs: Inputs, accelerator: Any) -> None:
        super().__init__(inputs.loader)
        if self.steps is not None:
            len(self.dataset)  # refuses ranks that each read every sample
        self._accelerator, self.is_last = accelerator, False
        self._is_real: Tensor | None = None  # for this step's samples on all ranks

    def __iter__(self) -> Iterator[ModelInputs]:
        batches = super().__iter__()
        following = next(batches, None)
        while (inputs := following) is not None:
            following = next(batches, None)
            self.is_last = following is None
            yield inputs

    def step(self, predict: Callable[[Any], Any], inputs: ModelInputs) -> tuple[Tensor | None, Any, Any]:
        """The real samples' loss, once for each sample; and the outputs and labels of all, so that ranks agree."""
        is_real = self._own_real(inputs)
        self._is_real = self._accelerator.gather(is_real.to(self._accelerator.device))
        loss, outputs, labels = predict(inputs)
        if loss is not None and not self._is_real.all():  # on every rank, since a model's ranks may communicate
            rows = is_real if is_real.any() else ~is_real
            loss = predict({name: _rows(value, rows) for name, value in inputs.items()})[0]
        return None if loss is None else loss.expand(len(is_real)), _without_lists(outputs), labels

    def gathered(self, value: Any) -> Any:
        """All ranks' real samples. A list has an item for each sample, and tuples and dicts only group values."""
        accelerator = self._accelerator
        assert self._is_real is not None
        if isinstance(value, Mapping):
            return {name: self.gathered(part) for name, part in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self.gathered, value))
        if isinstance(value, Tensor):
            for axis in range(2, value.ndim):  # the Trainer pads only axis 1
                value = accelerator.pad_across_processes(value, dim=axis, pad_index=_THEIR_PADDING)
            value = accelerator.gather(value.contiguous())
        elif isinstance(value, list) and accelerator.num_processes > 1:
            items = import_module("accelerate.utils").gather_object(map_tensors(value, Tensor.cpu))
            value = map_tensors(items, lambda tensor: tensor.to(accelerator.device))
        return _rows(value, self._is_real)

    def _own_real(self, inputs: ModelInputs) -> Tensor:
        if hasattr(inputs, "is_filler"):
            return ~inputs.is_filler
        if self._accelerator.num_processes > 1:
            raise ValueError("fillers would be scored; give the model's arguments the key 'is_filler': batch.is_filler")
        return torch.ones(import_module("accelerate.utils").find_batch_size(dict(inputs)), dtype=torch.bool)


def _rows(value: Any, chosen: Tensor) -> Any:
    """What has no row for each sample stays whole."""
    if isinstance(value, list) and len(value) == len(chosen):
        return list(compress(value, chosen.tolist()))
    is_per_sample = isinstance(value, Tensor) and value.shape[:1] == chosen.shape
    return value[chosen.to(value.device)] if is_per_sample else value


def _without_lists(outputs: Any) -> Any:
    """A model's lists are of layers, which must not be taken for samples."""
    if isinstance(outputs, Mapping):
        return {name: _without_lists(part) for name, part in outputs.items()}
    return tuple(map(_without_lists, outputs)) if isinstance(outputs, list | tuple) else outputs
