"""Noting the files that a block of code reads, as `check` does to find those that no source loads."""

from servers import WebServer
from support import noise, save

import streamseg as ss
from streamseg._storage import DIRECT, overlapped
from streamseg._storage.reads import all_reads


def test_a_blocks_own_reads_are_noted_also_on_its_fetchers_and_those_of_a_loader_are_not(tmp_path):
    for name in "abc":
        save(tmp_path / f"{name}.png", noise(4, 4))
    beside = ss.sources.table([{"image": str(tmp_path / "c.png")}]).decode()
    with WebServer(tmp_path) as server, all_reads() as read:
        DIRECT.read(local := str(tmp_path / "a.png"))
        list(overlapped(DIRECT.read, [url := f"{server.url}/b.png"], url))
        assert len(list(beside.loader(1))) == 1
    DIRECT.read(str(tmp_path / "c.png"))
    assert read == {local, url}
