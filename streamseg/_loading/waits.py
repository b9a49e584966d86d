"""How long a training loop waited for its loader."""

from dataclasses import dataclass
from time import perf_counter


@dataclass
class Waits:
    """The times of one pass so far, in seconds.

    Attributes:
        steps: Batches that were handed out.
        first_seconds: The wait for the first, which includes starting the workers and any compiling.
        seconds: The waits for all later ones.
        loop_seconds: The time between them, which the loop spent on its own work.
    """

    steps: int = 0
    first_seconds: float = 0.0
    seconds: float = 0.0
    loop_seconds: float = 0.0

    @property
    def share(self) -> float:
        """The part of the time since the first batch that went on waiting, from 0 to 1."""
        return self.seconds / ((self.seconds + self.loop_seconds) or 1)

    def __str__(self) -> str:
        total = self.seconds + self.loop_seconds
        return (
            f"waited {self.seconds:.2f} s of {total:.2f} s ({self.share:.0%}) in {self.steps} steps, "
            f"after {self.first_seconds:.2f} s for the first"
        )


def count_wait(waits: Waits, last_handed_out: float, asked: float) -> float:
    """A batch that was asked for at the time `asked` is handed out now. Returns that time."""
    now = perf_counter()
    if waits.steps:
        waits.seconds += now - asked
        waits.loop_seconds += asked - last_handed_out
    else:
        waits.first_seconds = now - asked
    waits.steps += 1
    return now
