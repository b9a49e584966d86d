"""Where a loader is in its data, and every way in which that changes."""

import threading
import weakref
from dataclasses import dataclass, field

from streamseg._loading.program import Program
from streamseg._loading.state import Cursor

_PEEK_STEPS = 2
"""A pass that goes no further is only a look at the data."""


@dataclass(eq=False)
class Visit:
    """How far one pass has come.

    Attributes:
        jumps: How many the position had made when it began.
        reads_ahead: Whether its loop has yet to train on the latest batch.
    """

    cursor: Cursor
    jumps: int
    reads_ahead: bool
    steps: int = 0
    thread: int = field(default_factory=threading.get_ident)


class Position:
    """A loader and its passes share one. Each pass `begin`s a visit, `step`s it for each batch, and may `finish` it.

    Attributes:
        cursor: After the last batch that was handed out, not counting a peek beside a pass under way.
        start: Where the next pass begins.
    """

    def __init__(self, program: Program, cursor: Cursor, start: Cursor) -> None:
        self._program, self.cursor, self.start = program, cursor, start
        self._is_endless, self._jumps = program.source.is_endless, 0
        self._untrained: Cursor | None = None  # before the batch that a loop has read ahead
        self._leader: weakref.ref[Visit] | None = None  # the pass that `cursor` follows
        self._spender: tuple[int, int] | None = None  # the last epoch to get more than a peek, and by which thread

    def __reduce__(self) -> tuple[type["Position"], tuple[Program, Cursor, Cursor]]:
        return Position, (self._program, self.cursor, self.start)

    @property
    def to_save(self) -> Cursor:
        """After the last batch that was trained on."""
        return self._untrained or self.cursor

    def begin(self, reads_ahead: bool) -> Visit:
        return Visit(self.start, self._jumps, reads_ahead)

    def holds(self, visit: Visit) -> bool:
        """False if `visit` must begin again: after a jump, or when another has gone on with an endless pipe."""
        return visit.jumps == self._jumps and (not self._is_endless or visit.cursor == self.start)

    def step(self, visit: Visit, after: Cursor) -> None:
        """A batch is handed out."""
        leader = self._leader() if self._leader else None
        if self._is_endless:
            self.start = after
        elif visit.steps == _PEEK_STEPS:
            self._spend(visit)
        visit.steps += 1
        if self._is_endless or visit.steps > _PEEK_STEPS or leader is None or visit.steps >= leader.steps:
            self._leader, self.cursor = weakref.ref(visit), after
            self._untrained = visit.cursor if visit.reads_ahead else None
        visit.cursor = after

    def finish(self, visit: Visit) -> None:
        """The epoch has no further batch."""
        self.cursor = self.start = Cursor(visit.cursor.epoch + (self._program.epoch is None), 0)
        self._leader = weakref.ref(visit)  # its loop may still peek, and then save

    def catch_up(self) -> None:
        """A loop has asked past the end, so it holds nothing in reserve."""
        self._untrained = None

    def jump(self, cursor: Cursor) -> None:
        """Passes under way go on from `cursor` too."""
        self.cursor = self.start = cursor
        self._untrained = self._leader = self._spender = None
        self._jumps += 1

    def choose_epoch(self, epoch: int) -> None:
        """The current epoch keeps a loaded position and its passes, and may be gone through again."""
        if not self._program.has_epochs:
            return
        if epoch != self.to_save.epoch:
            self.jump(Cursor(epoch, 0))
        elif epoch != self.start.epoch:
            self.start = Cursor(epoch, 0)
        self._spender = None

    def _spend(self, visit: Visit) -> None:
        """It is more than a peek, so the next pass is another epoch, unless that could put the ranks out of step."""
        program, epoch = self._program, visit.cursor.epoch
        has_own_order = program.epoch is None and program.shuffles
        is_shared = has_own_order and program.place().world_size > 1
        if has_own_order and self._spender and self._spender[0] == epoch:
            if is_shared:
                raise RuntimeError(
                    f"epoch {epoch} was left early and would come again in the same order, since other ranks may not "
                    "have left it; call set_epoch before each pass, or use repeat() to go on where you stopped"
                )
            if self._spender[1] != visit.thread:
                raise RuntimeError(
                    f"two threads are each reading all of epoch {epoch}; let them share one iter(loader), "
                    "or give each a loader with its own seed"
                )
        self._spender = epoch, visit.thread
        self.start = Cursor(epoch + (program.epoch is None and not is_shared), 0)
