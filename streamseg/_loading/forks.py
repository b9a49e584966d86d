"""A forked child has none of its parent's threads, and must leave its parent's workers alone."""

import os
import threading


class ProcessLock:
    """A lock for each process, since a child could never get one that another thread held at the fork."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    @property
    def own(self) -> threading.Lock:
        return self._locks.get(pid := os.getpid()) or self._locks.setdefault(pid, threading.Lock())
