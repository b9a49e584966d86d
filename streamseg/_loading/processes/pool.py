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
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import cloudpickle

from streamseg._loading.executors import Pending
from streamseg._loading.jobs import Job, Task
from streamseg._loading.processes.pickling import Raised, dumps_job
from streamseg._loading.processes.slabs import SlabReader
from streamseg._loading.processes.worker import STOP, as_socket, serve
from streamseg._storage.urls import credentials

_SECONDS_TO_STOP = 1.0


class _Worker(NamedTuple):
    process: BaseProcess
    connection: Connection
    slabs: SlabReader


class Processes:
    """Jobs go to the workers in turn. Each gets all `tasks` once, as it starts."""

    def __init__(self, tasks: list[Task], workers: int, prefetch: int, start_method: str | None) -> None:
        self.depth = workers * prefetch
        self._tasks, self._count, self._start_method = tasks, workers, start_method
        self._open_files = workers * (prefetch * len(tasks) + 9)
        self._workers: list[_Worker] = []
        self._tickets = 0
        self._awaited: dict[int, _Worker] = {}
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
        try:
            payload = None if is_fork else cloudpickle.dumps((self._tasks, credentials()))
        except Exception as error:
            raise TypeError(f"a step cannot be sent to worker processes ({error}); use executor='threads'") from error
        with self._explaining_limits():
            for number in range(self._count):
                ours, theirs = context.Pipe()
                arguments = (theirs, self._tasks, os.getpid()) if is_fork else (theirs, None, None)
                process = context.Process(target=serve, args=arguments, name=f"streamseg worker {number}", daemon=True)
                with theirs:
                    process.start()
                self._workers.append(_Worker(process, ours, SlabReader()))
        if payload is not None:
            for worker in self._workers:
                _send(worker, payload)

    @property
    def is_alive(self) -> bool:
        return self._finalizer.alive and all(worker.process.is_alive() for worker in self._workers)

    @property
    def is_busy(self) -> bool:
        """Whether it has jobs that nobody waited for, as after a stream's `take`."""
        return bool(self._awaited or self._early)

    def submit(self, job: Job) -> Pending:
        if not self._workers and self._finalizer.alive:
            self._start()
        ticket, self._tickets = self._tickets, self._tickets + 1
        worker = self._workers[ticket % self._count]
        try:
            sent = dumps_job((self._tasks.index(job.task), job[1:]))
        except Exception as error:
            raise TypeError(f"an item cannot be sent to worker processes ({error}); use executor='threads'") from error
        _send(worker, pickle.dumps((ticket, sent, worker.slabs.take_returned())))
        self._awaited[ticket] = worker
        return partial(self._result, ticket)

    def pause(self) -> None:
        """End the workers once they have done their jobs. The next job starts new ones."""
        while self._awaited and self._finalizer.alive:
            self._receive(next(iter(self._awaited.values())))
        _stop(self._workers, os.getpid())

    def interrupt(self) -> None:
        """Kill the workers, so that another thread that waits for one wakes up."""
        for worker in self._workers:
            worker.process.kill()

    def close(self) -> None:
        self._finalizer()
        self._early.clear()

    def _result(self, ticket: int) -> Any:
        while ticket not in self._early:
            self._receive(self._awaited[ticket])
        result = self._early.pop(ticket)
        if isinstance(result, Raised):
            with self._explaining_limits():
                raise result.error()
        return result

    def _receive(self, worker: _Worker) -> None:
        ready = wait([worker.connection, *(other.process.sentinel for other in self._workers)])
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
    process.join(_SECONDS_TO_STOP)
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
    for worker in workers:
        worker.process.join(_SECONDS_TO_STOP)
        worker.process.kill()
        worker.process.join()
        worker.process.close()
        worker.connection.close()
        worker.slabs.close()
    workers.clear()
