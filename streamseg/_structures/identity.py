"""Which sample this is."""

import msgspec

from streamseg._formats.geotiff import Ground
from streamseg._structures.tile import Tile


class Identity(msgspec.Struct, frozen=True, gc=False):
    """Attributes:
    image_id, category_ids: The annotation file's own, for writing results.
    parts: For each concat or mix that it came through, outermost first: its pipe's number, and its key's prefix.
    ground: Where its image's file lies on a map.
    is_renumbered: Whether a user has given its objects other classes, so that the source's ids may not fit.
    """

    key: str = ""
    path: str | None = None
    ignore_index: int = 255
    index: int | None = None
    is_filler: bool = False
    image_id: int | str | None = None
    category_ids: tuple[int | str, ...] | None = None
    tile: Tile | None = None
    parts: tuple[tuple[int, str], ...] = ()
    ground: Ground | None = None
    is_renumbered: bool = False

    @property
    def result_id(self) -> int | str:
        """What names its image in results. Joined sets repeat their own ids, so there it is the key."""
        if self.image_id is not None and not self.parts:
            return self.image_id
        return self.tile.whole_key if self.tile else self.key

    def in_part(self, number: int, prefix: str) -> "Identity":
        tile = self.tile and self.tile._replace(whole_key=prefix + self.tile.whole_key)
        return msgspec.structs.replace(self, key=prefix + self.key, parts=((number, prefix), *self.parts), tile=tile)

    def out_of_part(self) -> "Identity":
        prefix = self.parts[0][1]
        tile = self.tile and self.tile._replace(whole_key=self.tile.whole_key.removeprefix(prefix))
        return msgspec.structs.replace(self, key=self.key.removeprefix(prefix), parts=self.parts[1:], tile=tile)
