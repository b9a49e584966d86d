"""What the readers of PCD, PLY and LAS share."""

from streamseg._errors import DataError


def require_points(path: str, promised: int, found: int) -> None:
    if found != promised:
        problem = f"its header promises {promised} points, but the file holds more or fewer"
        raise DataError(path, problem, kind="unreadable", fix="is it cut short? Replace it")
