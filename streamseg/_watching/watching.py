"""Running a pipe with someone looking at each step. Pipes that nobody watches pay nothing for it."""

import copy
from collections.abc import Callable
from typing import Any, Protocol

from streamseg._loading.error_log import ErrorLog
from streamseg._loading.executors import Pending
from streamseg._loading.jobs import Job, Task
from streamseg._loading.program import Program
from streamseg._loading.runner import InOrder, Runner
from streamseg._loading.streams import Kept, Mapped
from streamseg._loading.through import Through
from streamseg._steps.draws import Occasion
from streamseg._steps.step import Chain, Step, run_step

Run = Callable[..., Any]


class Watcher(Protocol):
    """Each method is called once for each stage, in the pipe's order, and returns what runs in its place."""

    def step(self, step: Step, within: tuple[Step, ...], run: Run) -> Run:
        """`run(step, value, occasion)` is one step on one sample or batch. `within` are the steps around it."""

    def stage(self, name: str, run: Run) -> Run:
        """`run` is a stream's filter, a batch's collation, or one pull on a `through`."""


class _WatchedChain(Chain):
    def __init__(self, chain: Chain, watcher: Watcher, within: tuple[Step, ...] = ()) -> None:
        steps, self._runs = [], {}
        for original in chain.steps:
            steps.append(step := copy.copy(original))  # one step may stand in a pipe twice
            self._runs[id(step)] = watcher.step(step, within, run_step)
            if step.chains:
                vars(step).update(chains=tuple(_WatchedChain(inner, watcher, (*within, step)) for inner in step.chains))
        super().__init__(tuple(steps), chain.earlier)

    def _run_step(self, step: Step, value: Any, occasion: Occasion) -> Any:
        return self._runs[id(step)](step, value, occasion)


class WatchedRunner(Runner):
    """It runs `program`'s jobs in the caller's thread, with the same results."""

    def __init__(self, program: Program, watcher: Watcher) -> None:
        super().__init__(ErrorLog(program.error_limit))
        self._tasks: dict[Task, Task] = {}
        self._calls: dict[int, Run] = {}
        for stage in program.last.stages():
            if isinstance(stage, Mapped):
                self._tasks[stage.task] = _watched(stage.task, watcher)
            elif isinstance(stage, Kept | Through):
                self._calls[id(stage)] = watcher.stage(stage.written, stage.call)

    def submit(self, job: Job) -> Pending:
        return super().submit(job._replace(task=self._tasks.get(job.task, job.task)))

    def call_of(self, stage: InOrder) -> Run:
        return self._calls.get(id(stage), stage.call)


def _watched(task: Task, watcher: Watcher) -> Task:
    chain, batching = _WatchedChain(task.chain, watcher), copy.copy(task.batching)
    if task.batching is not None:
        vars(batching)["collate"] = watcher.stage("batch", task.batching.collate)
    return Task(task.reader, chain, batching, _WatchedChain(task.after, watcher))
