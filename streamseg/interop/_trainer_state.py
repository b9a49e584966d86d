"""The loader's state in the checkpoints of Hugging Face's Trainer. This imports transformers."""

import math
from typing import Any

from transformers.trainer_callback import ExportableState, TrainerCallback

from streamseg.interop._trainer_loaders import Inputs

_FIX = "ignore_data_skip=True resumes without its position"


class LoaderState(TrainerCallback, ExportableState):
    """The Trainer saves `state` in trainer_state.json, under this class's name."""

    def __init__(self) -> None:
        self._inputs: Inputs | None = None
        self._updates: int | None = None

    def state(self) -> dict[str, Any]:
        saved: dict[str, Any] = {"args": {}, "attributes": {}, "version": 1, "updates_per_epoch": self._updates}
        try:
            return saved | {"loader": self._inputs and self._inputs.loader.state_dict()}
        except TypeError as error:  # such a stream may be trained on, and refuses only to resume
            return saved | {"loader": None, "why_not": str(error).partition(";")[0]}

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        saved = state.stateful_callbacks.setdefault(type(self).__name__, {})
        self._inputs = inputs = train_dataloader if isinstance(train_dataloader, Inputs) else None
        if inputs is None:
            return
        self._updates = inputs.steps and math.ceil(inputs.steps / args.gradient_accumulation_steps)
        if state.global_step == 0 or args.ignore_data_skip:
            return
        if saved.get("loader") is None:
            raise ValueError(f"{saved.get('why_not', 'the checkpoint holds no state of a loader')}; {_FIX}")
        if saved["updates_per_epoch"] != self._updates:
            raise ValueError(
                f"an epoch had {saved['updates_per_epoch']} updates and has {self._updates} now, so the Trainer would "
                f"lose its place; keep the data and batch size × ranks × accumulation as they were, or {_FIX}"
            )
        inputs.loader.load_state_dict(saved["loader"])
        if inputs.steps is None:  # the Trainer then counts its epochs from 0 again
            inputs.first_epoch = inputs.loader.epoch
