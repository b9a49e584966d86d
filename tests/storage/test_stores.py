"""Stores that change, refuse or misbehave. None of that is ever a bad sample, or enters the cache."""

import errno
import gzip
import os
import pickle
import random
import signal
import threading
import time
from urllib.parse import parse_qs, urlsplit

import fsspec
import pytest
import servers
import tifffile
from stored import numbered_members, picture, write_tar
from support import noise

import streamseg as ss
from streamseg._storage import absolute, read_bytes, urls, versions
from streamseg._storage.ranges import open_stream, read_range

S = ss.sources
PAGE = b"\n<!DOCTYPE html><title>Sign in</title>"


@pytest.fixture(autouse=True)
def short_retries(monkeypatch):
    monkeypatch.setenv("STREAMSEG_RETRY_SECONDS", "0.3")


def save(path, data):
    """With a time, and so an ETag, that follows from the content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, ns=(stamp := 10**18 + sum(data), stamp))


def values(source):
    return [int(sample.image[0, 0, 0]) for sample in source.decode()]


def rows(web, *names):
    return S.table([{"image": f"{web.url}/{name}"} for name in names])


def error_xml(status, code, **headers):
    return status, headers, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


@pytest.fixture
def bucket(web, monkeypatch):
    """`web` as S3, whose listings have two keys a page. `refuse(request)` may give an answer of its own."""
    pytest.importorskip("s3fs")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in servers.s3_variables(web.server_port).items():
        monkeypatch.setenv(name, value)

    def rewrite(request, *_):
        query = {name: value for name, (value,) in parse_qs(urlsplit(request.path).query).items()}
        if (refusal := web.refuse(request)) or "list-type" not in query:
            return refusal
        first, top = int(query.get("continuation-token", 0)), web.folder / "data"
        files = sorted(path for path in (top / query["prefix"]).rglob("*") if path.is_file())
        text = "".join(
            f"<Contents><Key>{path.relative_to(top)}</Key><Size>{path.stat().st_size}</Size>"
            f'<ETag>"{path.stat().st_mtime_ns}"</ETag></Contents>'
            for path in files[first : first + 2]
        )
        text += f"<IsTruncated>{str(first + 2 < len(files)).lower()}</IsTruncated>"
        text += f"<NextContinuationToken>{first + 2}</NextContinuationToken>"
        return 200, {}, f"<ListBucketResult>{text}</ListBucketResult>".encode()

    web.refuse, web.rewrite = lambda request: None, rewrite
    for number in range(5):
        save(web.folder / f"data/set/train/{number}.bmp", picture(number, "BMP"))
    return web


@pytest.mark.parametrize("mark", ["ETag", "Last-Modified"])
def test_a_file_that_is_replaced_during_a_run_stops_it_and_is_not_cached(web, mark):
    web.rewrite = lambda _, status, headers, body: (status, {mark: headers.get("ETag")}, body)
    save(web.folder / "a.bmp", picture(10, "BMP"))
    source = rows(web, "a.bmp")
    save(web.folder / "a.bmp", picture(20, "BMP"))
    with pytest.raises(ConnectionError, match=r"a\.bmp: it has changed .* make the source again"):
        list(source.decode().replace_errors(9))
    assert values(rows(web, "a.bmp")) == [20]
    save(web.folder / "a.bmp", picture(10, "BMP"))
    assert values(rows(web, "a.bmp")) == [10]


def test_any_other_store_is_asked_for_the_version_that_it_gave(tmp_path):
    files, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    files.pipe({f"{folder}/{name}.bmp": picture(1, "BMP") for name in "ab"})
    source = S.images(folder)
    files.pipe(f"{folder}/b.bmp", picture(2, "BMP"))
    assert values(source.take(1)) == [1]
    with pytest.raises(ConnectionError, match="has changed"):
        values(source)
    assert values(S.images(folder)) == [1, 2]


def test_a_file_without_a_version_is_fetched_once_for_each_source(web):
    web.rewrite = lambda _, status, headers, body: (status, {}, body)
    for value in (3, 4):
        save(web.folder / "a.bmp", picture(value, "BMP"))
        source, before = rows(web, "a.bmp"), web.bytes_sent()
        assert values(source) == values(source) == [value]
        assert web.bytes_sent() - before == len(picture(value, "BMP"))


def test_versions_and_options_travel_with_a_pickled_pipe(web, monkeypatch):
    save(web.folder / "a.bmp", picture(1, "BMP"))
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"Authorization": "Bearer made-up"}})
    monkeypatch.setitem(fsspec.config.conf, "ftp", {"password": "unrelated"})
    sent = pickle.dumps(rows(web, "a.bmp"))
    assert b"unrelated" not in sent
    del fsspec.config.conf["http"]  # from here, it is like a new process
    monkeypatch.setattr(versions, "pins", {})
    monkeypatch.setattr(versions, "_renewed", {"": 0})
    save(web.folder / "a.bmp", picture(2, "BMP"))
    with pytest.raises(ConnectionError, match="has changed"):
        values(pickle.loads(sent))
    assert fsspec.config.conf["http"] == {"headers": {"Authorization": "Bearer made-up"}}


def test_a_listing_goes_on_from_its_page_and_serves_for_the_whole_run(bucket, monkeypatch):
    monkeypatch.setenv("STREAMSEG_RETRY_SECONDS", "20")
    refusals = [error_xml(500, "InternalError")]
    bucket.refuse = lambda request: refusals.pop() if "token=4" in request.path and refusals else None
    source = S.images("s3://data/set/train")
    assert [sum(f"token={page}" in request[1] for request in bucket.requests) for page in (2, 4)] == [1, 2]
    absolute("s3://data/set")  # as the source of another split does
    bucket.requests.clear()
    assert values(source) == [0, 1, 2, 3, 4]
    assert [request[0] for request in bucket.requests] == ["GET"] * 5


def test_a_run_goes_on_once_its_expired_token_is_replaced(bucket, monkeypatch):
    monkeypatch.setenv("STREAMSEG_RETRY_SECONDS", "20")
    loader = S.images("s3://data/set/train").decode().replace_errors(9).loader(0)
    bucket.refuse = lambda request: None if "renewed" in request.path else error_xml(400, "ExpiredToken")
    with pytest.raises(ConnectionError, match=r"ExpiredToken.*credentials"):
        list(loader)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "renewed")
    assert ([sample.key for sample in loader], loader.errors) == ([f"{n}.bmp" for n in range(5)], [])


def test_a_bucket_that_refuses_signed_urls_is_read_by_its_library(bucket, monkeypatch):
    monkeypatch.setenv("STREAMSEG_RETRY_SECONDS", "20")
    bucket.refuse = lambda request: None if request.headers["Authorization"] else error_xml(403, "AccessDenied")
    assert values(S.images("s3://data/set/train")) == [0, 1, 2, 3, 4]


ANSWERS = {
    "refused": lambda *_: (401, {}, b""),
    "a web page": lambda *_: (200, {"Content-Type": "text/html"}, PAGE),
    "has changed": lambda *_: (200, {}, b'{"error": "quota"}'),
    "bytes from 0 came": lambda _, status, headers, body: (status, headers | {"Content-Length": None}, body[:40]),
    "redirects": lambda request, *_: (302, {"Location": request.path}, b""),
    "a pause of 3600 s": lambda *_: (503, {"Retry-After": 3600}, b""),
}


@pytest.mark.parametrize("words", ANSWERS)
def test_what_comes_in_place_of_a_file_is_no_bad_sample(web, words):
    save(web.folder / "a.png", picture(7))
    loader = rows(web, "a.png").decode().replace_errors(9).loader(0)
    web.rewrite = ANSWERS[words]
    with pytest.raises(ConnectionError, match=words):
        list(loader)
    web.rewrite = lambda *_: None
    assert ([sample.image[0, 0, 0] for sample in loader], loader.errors) == ([7], [])


def test_a_login_page_is_told_from_a_file_that_holds_html(web):
    save(web.folder / "a.jpg", PAGE)
    web.rewrite = lambda _, status, headers, body: (status, headers | {"Content-Type": "image/jpeg"}, body)
    with pytest.raises(ss.DataError, match="expected an image"):
        values(rows(web, "a.jpg"))
    save(web.folder / "a.jpg", picture(9))
    web.rewrite = lambda _, status, headers, body: (status, headers | {"Content-Type": "text/html"}, body)
    assert values(rows(web, "a.jpg")) == [9]
    web.rewrite = ANSWERS["a web page"]
    with pytest.raises(ConnectionError, match="a web page"):
        S.images(f"{web.url}/set.zip")


def test_the_pause_that_a_server_asks_for_is_kept(web, monkeypatch):
    monkeypatch.setenv("STREAMSEG_RETRY_SECONDS", "30")
    save(web.folder / "a", b"content")
    times = []
    web.rewrite = lambda *_: times.append(time.monotonic()) or (len(times) == 1 and (503, {"Retry-After": 1}, b""))
    assert read_bytes(absolute(f"{web.url}/a")) == b"content"
    assert times[1] - times[0] >= 0.99


@pytest.mark.parametrize("habit", ["parts", "no ranges", "no HEAD", "no size", "gzip"])
def test_every_range_is_right_whatever_the_server_prefers(web, habit, monkeypatch):
    monkeypatch.setattr("streamseg._storage.ranges._STREAMED_BLOCK", 1700)
    save(web.folder / "a", content := (rng := random.Random(0)).randbytes(5000))
    web.takes_ranges = habit in ("parts", "no HEAD")

    def rewrite(request, status, headers, body):
        if habit == "no HEAD":
            return request.command == "HEAD" and (403, {}, b"")
        if habit == "gzip":
            return status, headers | {"Content-Encoding": "gzip"}, gzip.compress(body)
        if status == 206:
            start = int(request.headers["Range"][6:].partition("-")[0])
            return status, headers | {"Content-Range": f"bytes {start}-{start + len(body[:700]) - 1}/5000"}, body[:700]
        return status, headers | ({"Content-Length": None} if habit == "no size" else {}), body

    web.rewrite, url = rewrite, absolute(f"{web.url}/a")
    for start, stop in [(0, None), (4000, None), *(sorted(rng.sample(range(5500), 2)) for _ in range(12))]:
        assert read_range(url, start, stop) == content[start:stop]
    with open_stream(url) as file:
        assert (file.read(9), file.seek(3600), file.read()) == (content[:9], 3600, content[3600:])


def test_a_login_goes_to_its_own_server_alone(web, tmp_path):
    save(web.folder / "a", b"mirrored")
    save(web.folder / "b", b"public")
    with servers.WebServer(tmp_path) as gate:
        gate.rewrite = lambda request, *_: (302, {"Location": web.url + request.path}, b"")
        assert read_bytes(absolute(gate.url.replace("//", "//ada:made-up@") + "/a")) == b"mirrored"
    assert read_bytes(absolute(f"{web.url}/b")) == b"public"  # with the handle that has just held the login
    assert [{bool(request[2]) for request in server.requests} for server in (gate, web)] == [{True}, {False}]


def test_a_proxy_is_used_unless_the_host_is_excepted(web, tmp_path, monkeypatch):
    save(web.folder / "a", b"direct")
    save(tmp_path / "proxy/a", b"by proxy")
    with servers.WebServer(tmp_path / "proxy") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert read_bytes(absolute(f"{web.url}/a")) == b"direct"
        monkeypatch.delenv("no_proxy")
        assert read_bytes(absolute(f"{web.url}/a")) == b"by proxy"


def test_options_that_only_fsspec_understands_are_honoured(web, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setitem(fsspec.config.conf, "http", {"client_kwargs": {"cookies": {"visit": "1"}}})
    web.rewrite = lambda request, *_: not request.headers["Cookie"] and (403, {}, b"")
    save(web.folder / "a.png", picture(5))
    assert values(rows(web, "a.png")) == [5]


@pytest.mark.parametrize("path", ["/a%2Fb/c.zip", "/a%252Fb.zip", "/a/b%20c.zip?key=x%2Fy"])
def test_a_url_is_sent_as_it_was_written(path):
    assert urls.address(absolute(f"http://127.0.0.1:1{path}")) == f"http://127.0.0.1:1{path}"


@pytest.mark.parametrize("words", ["refused", "a web page"])
def test_a_shard_opens_where_its_index_is_not_served(web, words):
    write_tar(web.folder / "a.tar", numbered_members(range(3)))
    web.rewrite = lambda request, *_: "index" in request.path and ANSWERS[words]()
    assert [sample.label for sample in S.shards(f"{web.url}/a.tar?signature=made-up")] == [0, 1, 2]


def test_an_outage_under_a_tiffs_header_is_not_taken_for_damage(web, monkeypatch):
    tifffile.imwrite(web.folder / "a.tif", noise(2100, 2100, 3), tile=(256, 256))
    monkeypatch.setattr("streamseg._listings.listing.LARGEST_FETCHED", 0)
    source = rows(web, "a.tif").decode()
    for allowed in range(2):
        gets = iter(range(100))
        monkeypatch.setenv("STREAMSEG_CACHE_GB", "0")
        web.rewrite = lambda *_, gets=gets, allowed=allowed: next(gets) >= allowed and (401, {}, b"")
        with pytest.raises(ConnectionError):
            source[0].image  # noqa: B018


def test_an_outage_under_a_parquet_file_is_not_taken_for_damage(web, monkeypatch):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    monkeypatch.setenv("STREAMSEG_CACHE_GB", "0")
    parquet.write_table(pyarrow.table({"image": [picture(1), picture(2)]}), web.folder / "a.parquet", row_group_size=1)
    source = S.parquet(f"{web.url}/a.parquet", image="image")
    web.rewrite = ANSWERS["refused"]
    with pytest.raises(ConnectionError, match="refused"):
        list(source.decode().replace_errors(9))


def test_ctrl_c_ends_a_request_to_a_silent_server(web, monkeypatch):
    monkeypatch.setenv("STREAMSEG_RETRY_SECONDS", "60")
    save(web.folder / "a", b"content")
    over, before = threading.Event(), signal.signal(signal.SIGINT, signal.default_int_handler)
    web.on_get = lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT) or over.wait(20)
    try:
        with pytest.raises(KeyboardInterrupt):
            read_bytes(absolute(f"{web.url}/a"))
        assert [request[0] for request in web.requests] == ["HEAD"]  # the GET is still not answered
    finally:
        over.set()
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("code", [errno.ESTALE, errno.EIO, errno.ENFILE])
@pytest.mark.parametrize("call", ["open", "stat", "scandir"])
def test_a_failing_mount_is_neither_a_bad_nor_a_missing_file(tmp_path, monkeypatch, code, call):
    save(tmp_path / "mount/a.png", picture(1))
    real = getattr(os, call)

    def failing(path, *arguments, **options):
        if str(path).startswith(str(tmp_path / "mount")):
            raise OSError(code, os.strerror(code))
        return real(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, call, failing)
        with pytest.raises(OSError, match=os.strerror(code)):
            list(S.images(tmp_path / "mount").decode().replace_errors(9))
