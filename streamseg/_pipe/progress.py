"""The bar that long jobs over a whole pipe show."""

from typing import TYPE_CHECKING

from streamseg._arguments import flag

if TYPE_CHECKING:
    from rich.progress import Progress


def progress_bar(is_wanted: bool, transient: bool = False) -> "Progress":
    """It is drawn on a terminal or in a notebook only."""
    from rich.console import Console  # slow to import
    from rich.progress import MofNCompleteColumn, Progress

    console, columns = Console(stderr=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    is_drawn = flag("progress", is_wanted) and (console.is_terminal or console.is_jupyter)
    return Progress(*columns, console=console, transient=transient, disable=not is_drawn)
