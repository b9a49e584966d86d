import zipfile

from volumes import content, scans

import streamseg as ss


def test_remote_volumes_are_fetched_once_and_written_back(web, tmp_path):
    _, labels = scans(tmp_path / "set", 2, (200, 200, 12))
    with zipfile.ZipFile(web.folder / "set.zip", "w") as archive:
        for path in (tmp_path / "set").rglob("*.gz"):
            archive.write(path, path.relative_to(tmp_path / "set"))
    pipe = ss.sources.slices(f"{web.url}/set.zip/images", f"{web.url}/set.zip/labels").shuffle().decode().batch(5)
    with ss.writers.Volumes(pipe, tmp_path / "out") as writer:
        for batch in pipe.loader(workers=2):
            writer.add(batch, batch.semantic)
    assert [content(tmp_path / "out" / path.name) == content(path) for path in labels.iterdir()] == [True, True]
    assert web.bytes_sent() < 1.5 * (web.folder / "set.zip").stat().st_size
