"""Hugging Face's Trainer over our loaders."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from streamseg._loading.loader import Loader
from streamseg._pipe.pipe import Pipe
from streamseg.interop._trainer_loaders import Evaluation, Inputs


class TrainerMixin:
    """Lets Hugging Face's Trainer take a batched pipe, or its loader, wherever it takes a data set.

    Write `class Trainer(ss.interop.TrainerMixin, transformers.Trainer): pass`. Batches must be the model's arguments,
    as `to_huggingface` makes them. Checkpoints hold the loader's state, and evaluation leaves fillers out.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._evaluation: Evaluation | None = None
        trainer: Any = self
        trainer.add_callback(import_module("streamseg.interop._trainer_state").LoaderState)

    def get_train_dataloader(self: Any) -> Any:
        """The batches of `train_dataset`."""
        return _inputs(self.train_dataset) or _their(self).get_train_dataloader()

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Our loader skips nothing, since the checkpoint's state has put it in its place."""
        is_ours = isinstance(dataloader, Inputs)
        return dataloader if is_ours else _their(self).get_resumed_dataloader(dataloader, num_batches)

    def get_eval_dataloader(self: Any, eval_dataset: Any = None) -> Any:
        """The batches of `eval_dataset`, which may also be a name among the trainer's own."""
        given = self.eval_dataset if eval_dataset is None else eval_dataset
        given = self.eval_dataset[given] if isinstance(given, str) else given
        return _inputs(given) or _their(self).get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """The batches of `test_dataset`."""
        return _inputs(test_dataset) or _their(self).get_test_dataloader(test_dataset)

    def evaluation_loop(self: Any, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """The Trainer's loop, in which the loss and the metrics see each real sample once."""
        if not isinstance(dataloader, Inputs):
            return _their(self).evaluation_loop(dataloader, *args, **kwargs)
        evaluation = Evaluation(dataloader, self.accelerator)
        parts = {"_evaluation": evaluation, "gather_function": evaluation.gathered}
        if self.args.batch_eval_metrics and (compute := self.compute_metrics):
            # The Trainer asks Accelerate for the last step, and that knows only the loaders that it has prepared.
            parts["compute_metrics"] = lambda step, compute_result: compute(step, compute_result=evaluation.is_last)
        # The Trainer repeats a loss by this size, but ours comes with a row for each sample.
        with _changed(self, parts), _changed(self.args, {"per_device_eval_batch_size": 1}):
            return _their(self).evaluation_loop(evaluation, *args, **kwargs)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """The Trainer's step, with the loss of the real samples."""

        def predict(inputs: Any) -> Any:
            return _their(self).prediction_step(model, inputs, *args, **kwargs)

        return predict(inputs) if self._evaluation is None else self._evaluation.step(predict, inputs)


def _their(trainer: TrainerMixin) -> Any:
    return super(TrainerMixin, trainer)


def _inputs(data: object) -> Inputs | None:
    loader = data.loader() if isinstance(data, Pipe) else data
    return Inputs(loader) if isinstance(loader, Loader) else None


@contextmanager
def _changed(owner: object, attributes: Mapping[str, Any]) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in attributes}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        vars(owner).update(before)
