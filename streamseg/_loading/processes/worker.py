"""What runs in a worker process."""

import gc
import os
import pickle
import queue
import random
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import NoReturn

import numpy as np
import torch

from streamseg._batching.memory import Allocate
from streamseg._loading.jobs import Job, Task
from streamseg._loading.processes.pickling import Raised, dumps, portable
from streamseg._loading.processes.slabs import Returned, SlabWriter
from streamseg._loading.whereabouts import whereabouts_of
from streamseg._steps.generators import reseed
from streamseg._storage.urls import adopt

STOP = b""
_PARENT_CHECK_SECONDS = 0.25


@contextmanager
def as_socket(connection: Connection) -> Iterator[socket.socket]:
    """The connection's own descriptor, for passing others through it."""
    channel = socket.socket(fileno=connection.fileno())
    try:
        channel.setblocking(True)  # whatever the user's default timeout
        yield channel
    finally:
        channel.detach()


def serve(connection: Connection, questions: Connection | None, tasks: list[Task] | None, parent: int | None) -> None:
    """Run jobs until told to stop. Without `tasks`, they are the first message."""
    gc.freeze()  # else a collection would write to every inherited object, and so copy the parent's heap
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # not a trainer's handler, inherited through fork
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, inbox, parent or os.getppid()), daemon=True).start()
    if questions:
        threading.Thread(target=_answer, args=(questions, threading.current_thread()), daemon=True).start()
    known = prepared(inbox.get() if tasks is None else tasks)
    slabs = SlabWriter()
    with suppress(BrokenPipeError, ConnectionResetError):
        while True:
            _run_job(connection, known, slabs, *pickle.loads(inbox.get()))
    _exit()


def prepared(given: list[Task] | bytes | memoryview) -> list[Task] | Exception:
    """Set this process up for the tasks, which may come as a `tasks_message`. An error is kept for the first job."""
    if not isinstance(tasks := given, list):
        try:
            tasks, logins = pickle.loads(tasks)
        except Exception as error:
            return error
        adopt(logins)
    _set_up_libraries()
    reseed([task for task in tasks if task.has_user_code or task.after.steps])
    return list(tasks)


def pickled_result(tasks: list[Task] | Exception, sent: bytes, allocate: Allocate) -> tuple[bytes, list[memoryview]]:
    """Run a `job_message`."""
    if isinstance(tasks, Exception):
        raise tasks
    number, rest = pickle.loads(sent)
    job = Job(tasks[number], *rest)
    return dumps(portable(job(allocate)), job.mode.finishes)


def _run_job(
    connection: Connection,
    tasks: list[Task] | Exception,
    slabs: SlabWriter,
    ticket: int,
    sent: bytes,
    free: list[Returned],
) -> None:
    slabs.begin(free)
    try:
        data, buffers = pickled_result(tasks, sent, slabs)
        parcel, descriptor = slabs.pack(buffers)
    except BaseException as error:
        data, buffers = dumps(Raised(error))
        parcel, descriptor = slabs.pack(buffers)
    connection.send((ticket, data, parcel))
    if descriptor is not None:
        with as_socket(connection) as channel:
            socket.send_fds(channel, [b"\0"], [descriptor])
        os.close(descriptor)


def _listen(connection: Connection, inbox: "queue.SimpleQueue[bytes]", parent: int) -> None:
    """Always read, so that the parent never blocks; and end the process, even mid-job, when the parent is gone."""
    with suppress(EOFError, OSError):
        while os.getppid() == parent:  # forked siblings hold the connection open, so its end is no sure sign
            if connection.poll(_PARENT_CHECK_SECONDS):
                if (message := connection.recv_bytes()) == STOP:
                    break
                inbox.put(message)
    _exit()


def _answer(questions: Connection, working: threading.Thread) -> None:
    with suppress(EOFError, OSError):
        while True:
            questions.recv()
            questions.send(whereabouts_of(working))


def _exit() -> NoReturn:
    with suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(0)


def _set_up_libraries() -> None:
    torch.set_num_threads(1)
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"  # for an OpenCV that is imported later
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)
    # Our steps use none of these. A user's function that does must not repeat its forked siblings' draws.
    random.seed()
    np.random.seed()  # noqa: NPY002
    torch.default_generator.seed()
