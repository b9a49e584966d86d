"""The parent's side of the worker processes.

torch's DataLoader is not used for this: it sends each tensor through its own file in /dev/shm.
"""

import errno
import multiprocessing
import os
import pickle
import signal
import socket
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Any, NamedTuple, cast

from streamseg._loading.executors import SECONDS_TO_STOP, Pending
from streamseg._loading.jobs import Job, Task
from streamseg._loading.processes.pickling import Raised, job_message, tasks_message
from streamseg._loading.processes.slabs import SlabReader
from streamseg._loading.processes.worker import STOP, as_socket, serve
from streamseg._loading.whereabouts import Whereabouts
from streamseg._storage.waiting import SECONDS_ASLEEP

_SECONDS_TO_END = _SECONDS_TO_ANSWER = 1.0
_children: "weakref.WeakSet[BaseProcess]" = weakref.WeakSet()


class _Worker(NamedTuple):
    process: BaseProcess
    connection: Connection
    slabs: SlabReader
    questions: Connection | None


class Processes:
    """Jobs go to the workers in turn. Each gets all `tasks` once, as it starts. If it `answers`, it can be asked."""

    def __init__(self, tasks: list[Task], workers: int, prefetch: int, start_method: str | None, answers: bool) -> None:
        self.depth = workers * prefetch
        self._tasks, self._count, self._start_method, self._answers = tasks, workers, start_method, answers
        self._open_files, self._owner = workers * (prefetch * len(tasks) + 9 + answers), os.getpid()
        self._workers: list[_Worker] = []
        self._tickets = 0
        self._awaited: dict[int, bytes] = {}  # the jobs, for the workers that follow a pause
        self._early: dict[int, Any] = {}
        self._finalizer = weakref.finalize(self, _stop, self._workers, os.getpid())
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    def _start(self) -> None:
        context: Any = multiprocessing.get_context(self._start_method)
        is_fork = context.get_start_method() == "fork"
        payload = None if is_fork else tasks_message(self._tasks)
        with self._explaining_limits():
            for number in range(self._count):
                ours, theirs = context.Pipe()
                questions, asked = context.Pipe() if self._answers else (None, None)
                arguments = (theirs, asked, self._tasks, os.getpid()) if is_fork else (theirs, asked, None, None)
                process = context.Process(target=serve, args=arguments, name=f"streamseg worker {number}", daemon=True)
                with theirs, asked or nullcontext():
                    process.start()
                _children.add(process)
                self._workers.append(_Worker(process, ours, SlabReader(), questions))
        if payload is not None:
            for worker in self._workers:
                _send(worker, payload)
        for ticket in self._awaited:
            self._hand_out(ticket)

    @property
    def is_reusable(self) -> bool:
        """Not with jobs that nobody waited for, as after a stream's `take`."""
        if self._owner != os.getpid() or self._awaited or self._early or not self._finalizer.alive:
            return False
        return all(worker.process.is_alive() for worker in self._workers)

    def submit(self, job: Job) -> Pending:
        self._resume()
        if (best := job.best_worker(self._count)) is not None:
            self._tickets += (best - self._tickets) % self._count
        ticket, self._tickets = self._tickets, self._tickets + 1
        self._awaited[ticket] = job_message(self._tasks, job)
        self._hand_out(ticket)
        return partial(self._result, ticket)

    def whereabouts(self) -> Whereabouts | None:
        """A worker cannot answer while it starts, or while a call in it holds the GIL."""
        with suppress(ValueError, IndexError, EOFError, OSError):
            if questions := self._worker_of(min(self._awaited.copy())).questions:
                while questions.poll():  # an answer that came too late
                    questions.recv()
                questions.send(None)
                return cast(Whereabouts | None, questions.recv()) if questions.poll(_SECONDS_TO_ANSWER) else None
        return None

    def pause(self) -> None:
        deadline = monotonic() + SECONDS_TO_STOP
        while self._awaited and self._workers:
            worker = self._worker_of(min(self._awaited))
            if not worker.connection.poll(max(deadline - monotonic(), 0)):
                break
            self._receive(worker)
        _stop(self._workers, self._owner)

    def interrupt(self) -> None:
        for worker in self._workers:
            worker.process.kill()

    def close(self) -> None:
        self._finalizer()
        self._early.clear()

    def _resume(self) -> None:
        if not self._finalizer.alive:
            raise RuntimeError("the loader's workers were ended")
        if not self._workers:
            self._start()

    def _worker_of(self, ticket: int) -> _Worker:
        return self._workers[ticket % self._count]

    def _hand_out(self, ticket: int) -> None:
        worker = self._worker_of(ticket)
        _send(worker, pickle.dumps((ticket, self._awaited[ticket], worker.slabs.take_returned())))

    def _result(self, ticket: int) -> Any:
        while ticket not in self._early:
            self._resume()
            self._receive(self._worker_of(ticket))
        result = self._early.pop(ticket)
        if isinstance(result, Raised):
            with self._explaining_limits():
                raise result.error()
        return result

    def _receive(self, worker: _Worker) -> None:
        watched: list[Any] = [worker.connection, *(other.process.sentinel for other in self._workers)]
        while not (ready := wait(watched, SECONDS_ASLEEP)):
            pass
        for other in self._workers:
            if other.process.sentinel in ready:
                raise _died(other.process)
        try:
            ticket, data, parcel = worker.connection.recv()
        except (EOFError, OSError):
            raise _died(worker.process) from None
        if parcel.capacity:
            with self._explaining_limits(), as_socket(worker.connection) as channel:
                marker, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
                if not descriptors:
                    raise OSError(errno.EMFILE, "no descriptor arrived") if marker else _died(worker.process)
                worker.slabs.attach(parcel, descriptors[0])
        self._early[ticket] = pickle.loads(data, buffers=worker.slabs.unpack(parcel))
        del self._awaited[ticket]

    @contextmanager
    def _explaining_limits(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            need = f"the workers need up to {self._open_files} more open files"
            raise OSError(errno.EMFILE, f"{need}; raise `ulimit -n`, or use fewer workers or threads") from error


def _send(worker: _Worker, message: bytes) -> None:
    try:
        worker.connection.send_bytes(message)
    except OSError:
        raise _died(worker.process) from None


def _died(process: BaseProcess) -> RuntimeError:
    process.join(_SECONDS_TO_END)
    code = process.exitcode or 0
    if code < 0:
        cause = f"was killed by {signal.Signals(-code).name}"
        cause += "; if you did not kill it, the machine ran out of memory" if -code == signal.SIGKILL else ""
    else:
        cause = f"exited with status {code}; under spawn and forkserver, a script needs `if __name__ == '__main__':`"
    return RuntimeError(f"{process.name} (pid {process.pid}) {cause}")


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:  # a forked child's copy
        return
    for worker in workers:
        with suppress(OSError):
            os.set_blocking(worker.connection.fileno(), False)
            worker.connection.send_bytes(STOP)
    deadline = monotonic() + _SECONDS_TO_END
    for worker in workers:
        worker.process.join(max(deadline - monotonic(), 0))
        worker.process.kill()
        worker.process.join()
        worker.process.close()
        worker.connection.close()
        worker.slabs.close()
        if worker.questions:
            worker.questions.close()
    workers.clear()


def _disown() -> None:
    """After a plain `os.fork`, multiprocessing would kill the parent's workers when the child exits."""
    vars(multiprocessing.process)["_children"].difference_update(_children)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
