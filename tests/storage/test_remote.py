"""Archives, S3 and HTTP in a folder's place."""

import itertools
import json
import pickle
import shutil
import ssl
import subprocess
import threading
import time
import traceback
import zipfile
from urllib.parse import quote

import pytest
import servers
import tifffile
from stored import batches, everything, flip_byte, numbered_members, picture, write_tar
from support import augmented, contents, noise

import streamseg as ss
from streamseg._cli.main import main
from streamseg._storage import remote

S = ss.sources
pytestmark = pytest.mark.xdist_group("servers")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    pytest.importorskip("s3fs")
    if not servers.find_weed():
        pytest.skip("needs scripts/install-seaweedfs")
    server = servers.S3Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        for name, value in servers.s3_variables(server.port).items():
            patch.setenv(name, value)
        with server:
            yield server


def zipped(folder, path, top="", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in sorted(folder.rglob("*"), reverse=True):
            archive.write(file, f"{top}{file.relative_to(folder)}")
    return path


def paired(root):
    return S.segmentation(f"{root}/images", f"{root}/labels")


def test_a_folder_a_zip_shards_and_s3_give_the_same_batches(data, s3, web, tmp_path):
    folder = S.ade20k(data / "ade20k", "validation")
    archive = zipped(data / "ade20k", web.folder / "ade.zip", "ADEChallengeData2016/")
    ss.pack(folder, web.folder / "shards", shard_mb=0.3)
    remote_folder = S.ade20k(s3.upload(data / "ade20k", "ade20k"), "validation")
    others = {
        "zip": S.ade20k(archive, "validation"),
        "fsspec's zip": S.ade20k(f"zip://ADEChallengeData2016::{archive}", "validation"),
        "shards": S.shards(web.folder / "shards"),
        "folder on S3": remote_folder,
        "zip on S3": S.ade20k(s3.upload(archive, "ade.zip"), "validation"),
        "shards on S3": S.shards(s3.upload(web.folder / "shards", "shards") + "/*.tar"),
        "packed from S3 to S3": S.shards(ss.pack(remote_folder, "s3://data/packed", shard_mb=0.5)),
        "zip over HTTP": S.ade20k(f"{web.url}/ade.zip", "validation"),
        "shards over HTTP": S.shards(f"{web.url}/shards/shard-{{000000..000003}}-of-000004.tar"),
    }
    expected = batches(folder)
    assert len(expected) == 6
    for name, source in others.items():
        assert batches(source) == expected, name
    assert [name for name in s3.files.find("data/packed") if "/shard-" not in name] == []


REAL = {
    "coco": lambda root: S.coco(f"{root}/val2017", f"{root}/annotations/instances_val2017.json", masks=True),
    "coco_panoptic": lambda root: S.coco_panoptic(f"{root}/val2017", f"{root}/annotations/panoptic_val2017.json"),
    "cityscapes_small": lambda root: S.cityscapes(root, "val"),
    "voc": lambda root: S.voc(root, "trainval"),
    "yolo_det": lambda root: S.yolo(f"{root}/config.yaml"),
    "kitti": lambda root: S.kitti(root),
    "semantickitti": lambda root: S.semantic_kitti(root, [8]),
    "nuscenes": lambda root: S.point_clouds(root),
    "webdataset": lambda root: S.shards(root),
}


@pytest.mark.parametrize("name", REAL)
def test_every_source_reads_s3_and_zips(name, data, s3, tmp_path):
    roots = [s3.upload(data / name, f"sets/{name}"), zipped(data / name, tmp_path / "a.zip", method=zipfile.ZIP_STORED)]
    expected = everything(REAL[name](data / name).take(2))
    for root in roots[: 1 if name == "webdataset" else 2]:
        assert everything(REAL[name](root).take(2)) == expected


def test_s3_names_what_is_wrong(s3, shapes_folder, monkeypatch):
    for url in ("s3://data/nowhere", "s3://no-such-bucket/x"):
        with pytest.raises(ss.DataError, match="found nothing"):
            S.images(url)
    source = S.images(s3.upload(shapes_folder / "images", "vanishing"))
    s3.files.rm_file("data/vanishing/0003.jpg")
    with pytest.raises(ss.DataError, match=r"s3://data/vanishing/0003\.jpg: .*no such file"):
        list(source.decode().loader(2))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(ConnectionError, match="credentials"):
        S.images("s3://data/vanishing")


def test_an_interrupted_upload_leaves_nothing_and_the_index_command_writes_to_s3(s3, shapes, tmp_path):
    with pytest.raises(ZeroDivisionError):
        ss.pack(shapes.map(lambda s: s if s.index < 20 else 1 / 0), "s3://data/interrupted", shard_mb=0.02)
    assert s3.files.du("data/interrupted") == 0
    assert len(S.shards(ss.pack(shapes, "s3://data/interrupted"))) == 23
    assert main(["index", s3.upload(write_tar(tmp_path / "a.tar", numbered_members(range(3))), "foreign/a.tar")]) == 0
    assert s3.files.ls("data/foreign") == ["data/foreign/a.tar", "data/foreign/a.tar.index.gz"]


def all_that_shows(source, folder, tmp_path):
    """As one text. It also reads every sample, in worker processes."""
    loader = source.decode().cache(tmp_path / "samples").loader(1, executor="processes", start_method="fork")
    with loader:
        shown = [repr(source), json.dumps(loader.state_dict()), *(repr((s, s.path, s.meta)) for s in loader)]
    ss.pack(source, tmp_path / "packed")
    files = [path for top in (folder, tmp_path / "samples", tmp_path / "packed") for path in top.rglob("*")]
    return "".join([*shown, *map(str, files), *(path.read_text("latin-1") for path in files if path.is_file())])


def error_text(action):
    with pytest.raises((ss.DataError, ConnectionError)) as caught:
        action()
    return "".join(traceback.format_exception(caught.value, limit=0)) + repr(caught.value.__context__)


def test_s3_credentials_in_a_url_are_used_and_never_shown(s3, shapes, node_cache, tmp_path, monkeypatch):
    s3.files.mkdir("private")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    login = f"s3://{servers.ACCESS_KEY}:{servers.SECRET_KEY}@private"
    shown = repr(ss.pack(shapes.take(3), f"{login}/shards"))
    shown += all_that_shows(S.shards(f"{login}/shards"), node_cache, tmp_path)
    shown += error_text(lambda: S.shards(f"{login}/nowhere.tar"))
    shown += error_text(lambda: S.images(f"s3://{servers.ACCESS_KEY}:mistaken-secret@private/shards"))
    assert not any(
        part in shown for part in (servers.ACCESS_KEY, servers.SECRET_KEY, quote(servers.SECRET_KEY), "mistaken")
    )


def test_http_passwords_and_signatures_are_sent_and_never_shown(web, node_cache, tmp_path, monkeypatch):
    write_tar(web.folder / "0.tar", numbered_members(range(3)))
    url = web.url.replace("//", "//ada:hunter%402@") + "/{0..0}.tar?signature=sesame"
    source = S.shards(url)
    shown = all_that_shows(source, node_cache, tmp_path)
    assert {(path.partition("?")[2], login) for _, path, login, _ in web.requests} == {
        ("signature=sesame", "Basic YWRhOmh1bnRlckAy")
    }
    assert [sample.label for sample in pickle.loads(pickle.dumps(source))] == [0, 1, 2]
    monkeypatch.setenv("STREAMSEG_CACHE_GB", "0")
    monkeypatch.setenv("STREAMSEG_RETRY_SECONDS", "0.1")
    for status in (403, 503):
        web.faults = [status] * 100
        shown += error_text(lambda: source.decode()[0])
    assert not any(secret in shown for secret in ("hunter", "sesame", "YWRhOmh1bnRlckAy"))


def test_http_needs_no_listing_where_a_file_names_the_samples(web, shapes_folder):
    shutil.copytree(shapes_folder, web.folder / "set é")
    (web.folder / "train.txt").write_text("0002\n0005\n")
    options = {"image_suffix": ".jpg", "label_suffix": ".png"}
    remote = S.segmentation(
        f"{web.url}/set é/images", f"{web.url}/set%20é/labels", split=f"{web.url}/train.txt", **options
    )
    local = S.segmentation(shapes_folder / "images", shapes_folder / "labels", split=web.folder / "train.txt")
    assert everything(remote) == everything(local)
    for action in (
        lambda: S.images(web.url + "/set"),
        lambda: S.shards(web.url + "/set"),
        lambda: S.shards(web.url + "/*.tar"),
    ):
        with pytest.raises(ss.DataError, match="HTTP cannot list"):
            action()


@pytest.fixture
def shards_url(web, shapes):
    (path,) = ss.pack(shapes, web.folder / "shards")
    return path.replace(str(web.folder), web.url)


def test_passing_failures_are_waited_out(web, shards_url, shapes):
    source = S.shards(shards_url)
    web.faults = [503, "cut", 429, 500, "cut", "cut", "moved", 502, 408] * 3
    assert batches(source) == batches(shapes)
    assert web.faults == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_certificate_is_verified_and_named_as_the_cause(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=loopback -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    write_tar(tmp_path / "a.tar", numbered_members(range(4)))
    with servers.WebServer(tmp_path, tls) as server:
        with pytest.raises(ConnectionError, match="certificate is not trusted"):
            S.shards(url := f"{server.url}/a.tar")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert everything(S.shards(url)) == everything(S.shards(tmp_path / "a.tar"))


def test_an_outage_ends_at_the_time_limit_and_no_sample_is_blamed(web, shards_url, monkeypatch):
    monkeypatch.setenv("STREAMSEG_RETRY_SECONDS", "0.3")
    loader = S.shards(shards_url).decode().replace_errors(100).batch(1).loader(0)
    web.faults = [503] * 10_000
    with pytest.raises(ConnectionError, match=r"\.tar: no good answer in 0.3 s.*503.*STREAMSEG_RETRY_SECONDS"):
        next(iter(loader))
    assert (loader.errors, loader.state_dict()["position"]) == ([], 0)
    assert 10_000 - len(web.faults) < 40  # it backed off
    web.faults = []
    assert len(list(loader)) == 23


def test_closing_a_loader_ends_its_retries(web, shards_url):
    source = S.shards(shards_url).decode()
    list(source.take(2))  # these are in the cache, and all that follow fail
    web.faults = [503] * 100_000
    steps = iter(loader := source.loader(0))
    assert [next(steps).key, next(steps).key] == ["0000", "0001"]
    fetchers = [thread for thread in threading.enumerate() if thread.name.startswith("streamseg fetch")]
    loader.close()
    for thread in fetchers:
        thread.join(20)
    assert fetchers
    assert not any(thread.is_alive() for thread in fetchers)


def test_reads_overlap_without_any_workers(web, shards_url):
    pipe, met = S.shards(shards_url).take(8).decode().batch(8), threading.Barrier(8)
    web.on_get = lambda: met.wait(30)  # no request is answered until eight are open
    assert len(next(iter(pipe))) == 8
    assert not met.broken


def test_the_first_jobs_of_all_workers_are_fetched_together(web, shards_url):
    pipe, met = S.shards(shards_url).take(6).decode().batch(2), threading.Barrier(6)
    web.on_get = lambda: met.wait(30)
    assert len(list(pipe.loader(1, prefetch=2))) == 3
    assert not met.broken


def test_a_node_fetches_its_share_once(web, shards_url, tmp_path, monkeypatch):
    size = next((web.folder / "shards").glob("*.tar")).stat().st_size
    for rank in range(2):
        monkeypatch.setenv("STREAMSEG_CACHE_DIR", str(tmp_path / f"node{rank}"))
        loader = S.shards(shards_url).shuffle().at_epoch(0).shard(rank, 2, tail="drop").decode().loader(2)
        assert len(list(loader)) == 11
    assert 0.85 * size < web.bytes_sent() < 1.02 * size
    web.requests.clear()
    assert len(list(S.shards(shards_url).shuffle().shard(1, 2, tail="drop").decode())) == 11
    assert web.bytes_sent() == 0


def test_resuming_fetches_no_skipped_sample(web, shards_url):
    loader = S.shards(shards_url).shuffle().decode().loader(2)
    loader.load_state_dict(loader.state_dict() | {"position": 20})
    web.requests.clear()
    assert len(list(loader)) == len(web.requests) == 3


def test_a_cached_sample_is_not_fetched(web, shards_url, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMSEG_CACHE_GB", "0")
    pipe = S.shards(shards_url).decode().cache(tmp_path / "samples")
    first = everything(pipe)
    web.requests.clear()
    assert (everything(pipe), web.requests) == (first, [])


def test_joined_and_tiled_shards_are_fetched_ahead_and_once(web, shards_url, shapes, monkeypatch):
    monkeypatch.setenv("STREAMSEG_CACHE_GB", "0")
    local, far = (
        ss.concat([s.take(3), shapes.take(1)]).decode().tiles(height=90, width=90)
        for s in (shapes, S.shards(shards_url))
    )
    web.requests.clear()
    readers, read = [], remote.read
    monkeypatch.setattr(remote, "read", lambda *given: readers.append(threading.current_thread().name) or read(*given))
    assert everything(far) == everything(local)
    assert [name.rpartition("_")[0] for name in readers] == ["streamseg fetch"] * 3


def test_a_large_tiff_in_a_shard_is_fetched_by_the_window(web, tmp_path, monkeypatch):
    monkeypatch.setattr("streamseg._listings.shards.rows.LARGEST_FETCHED", 1 << 20)
    (tmp_path / "images").mkdir()
    tifffile.imwrite(tmp_path / "images/a.tif", pixels := noise(2100, 2100, 3), tile=(256, 256))
    (path,) = ss.pack(S.images(tmp_path / "images"), web.folder / "shards")
    source = S.shards(path.replace(str(web.folder), web.url)).decode().crop(top=900, left=900, height=99, width=99)
    assert (source[0].image == pixels[900:999, 900:999]).all()
    assert web.bytes_sent() < pixels.nbytes / 10


def test_cached_bytes_that_are_damaged_or_outdated_are_fetched_again(web, node_cache):
    def values():
        return [int(sample.image[0, 0, 0]) for sample in S.shards(f"{web.url}/a.tar").decode()]

    write_tar(web.folder / "a.tar", {"0.bmp": picture(1, "BMP"), "1.bmp": picture(2, "BMP")})
    assert values() == [1, 2]
    for entry in (entries := list(node_cache.glob("*/??/*"))):
        flip_byte(entry, -3)
    assert (len(entries), values()) == (3, [1, 2])
    time.sleep(0.02)  # for the file's time, which is the server's ETag
    write_tar(web.folder / "a.tar", {"0.bmp": picture(3, "BMP"), "1.bmp": picture(4, "BMP")})
    assert values() == [3, 4]


def test_a_server_without_ranges_and_a_cache_that_cannot_be_written(web, shapes_folder, node_cache):
    zipped(shapes_folder, web.folder / "a.zip")
    node_cache.write_text("a file is in the way")
    with pytest.warns(ss.DataWarning, match="cannot be written"):
        assert batches(paired(f"{web.url}/a.zip")) == batches(paired(shapes_folder))
    web.takes_ranges = False
    assert batches(paired(f"{web.url}/a.zip")) == batches(paired(shapes_folder))


def test_no_member_name_writes_outside_the_cache(web, node_cache, tmp_path):
    names = ["../../out.png", f"{tmp_path}/absolute.png", "a/../../../up.png", "..\\..\\back.png", "fine.png"]
    write_tar(web.folder / "a.tar", {name: picture(1) for name in names})
    with zipfile.ZipFile(web.folder / "a.zip", "w") as archive:
        for name in names:
            archive.writestr(name, picture(1))
    for source in (S.shards(f"{web.url}/a.tar"), S.images(f"{web.url}/a.tar"), S.images(f"{web.url}/a.zip")):
        assert len(list(source.decode().cache(node_cache / "samples"))) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["node", "web"]
    written = [path.name for path in node_cache.rglob("*") if path.is_file() and path.name != "streamseg-ledger"]
    assert len(written) > 6
    assert all(set(name) <= set("0123456789abcdef") for name in written)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_or_unfinished_zip_is_an_error(method, shapes_folder, tmp_path):
    path = zipped(shapes_folder, tmp_path / "a.zip", method=method)
    assert everything(paired(path).take(2)) == everything(paired(shapes_folder).take(2))
    with zipfile.ZipFile(path) as archive:
        flip_byte(path, archive.getinfo("images/0001.jpg").header_offset + 900)
    with pytest.raises(ss.DataError, match=r"a\.zip/images/0001\.jpg: its checksum is wrong"):
        list(paired(path).decode())
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(ss.DataError, match="is its download complete"):
        paired(path)


def test_a_compressed_shard_streams_in_blocks(web, monkeypatch):
    monkeypatch.setattr("streamseg._storage.ranges._STREAMED_BLOCK", 3000)
    for name in ("a.tgz", "a.tar"):
        write_tar(web.folder / name, numbered_members(range(40)))
        assert everything(S.shards(f"{web.url}/{name}")) == everything(S.shards(web.folder / name))
    assert [s.label for s in itertools.islice(S.shards(f"{web.url}/a.tgz").repeat(), 39, 41)] == [39, 0]


def test_restarting_the_server_mid_epoch_loses_nothing(s3, shapes, monkeypatch):
    """It comes last, since SeaweedFS is slow to take writes for a while after it starts."""
    monkeypatch.setenv("STREAMSEG_CACHE_GB", "0")
    remote = S.shards(ss.pack(shapes, "s3://data/restarted", shard_mb=0.1))
    local, far = (augmented(source.shuffle().repeat(10)).batch(4).replace_errors(0) for source in (shapes, remote))
    steps = iter(far.loader(2))
    seen = [next(steps)]
    s3.kill()
    (restart := threading.Timer(0.5, s3.start)).start()
    try:
        seen += steps  # 230 samples are more than are ever fetched ahead
    finally:
        restart.join()
        s3.wait()
    assert contents(seen) == contents(local)
