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
from typing import Any, NoReturn

import numpy as np
import torch

from streamseg._loading.executors import Work
from streamseg._loading.processes.pickling import Raised, dumps, portable
from streamseg._loading.processes.slabs import SlabWriter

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


def serve(connection: Connection, work: Work | None, parent: int | None) -> None:
    """Run jobs until told to stop. Without `work`, it is the first message."""
    gc.freeze()  # else a collection would write to every inherited object, and so copy the parent's heap
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # not a trainer's handler, inherited through fork
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, inbox, parent or os.getppid()), daemon=True).start()
    try:
        work = work or pickle.loads(inbox.get())
    except Exception as error:
        work = _failing_with(error)
    _set_up_libraries()
    slabs = SlabWriter()
    with suppress(BrokenPipeError, ConnectionResetError):
        while True:
            _run_job(connection, work, slabs, *pickle.loads(inbox.get()))
    _exit()


def _run_job(connection: Connection, work: Work, slabs: SlabWriter, ticket: int, job: Any, returned: list[int]) -> None:
    slabs.begin(returned)
    try:
        data, buffers = dumps(portable(work(job, slabs)))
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


def _exit() -> NoReturn:
    with suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(0)


def _failing_with(error: Exception) -> Work:
    def work(job: object, allocate: object) -> NoReturn:
        raise error

    return work


def _set_up_libraries() -> None:
    torch.set_num_threads(1)
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"  # for an OpenCV that is imported later
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)
    # Our steps use none of these. A user's function that does must not repeat its forked siblings' draws.
    random.seed()
    np.random.seed()  # noqa: NPY002
    torch.default_generator.seed()
