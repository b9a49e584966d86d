"""Shards from a slow S3 server, local shards beside the webdataset library, and cached Cityscapes."""

import argparse
import asyncio
import multiprocessing
import os
import shutil
import socket
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from statistics import median

import peers
import psutil
from timing import drain, machine, ratio, report, time_in_turns

import streamseg as ss
from streamseg._formats.images import decode_picture
from streamseg._formats.labels import LabelCoding
from streamseg._formats.limits import MAX_PIXELS
from streamseg._storage.ranges import overlapped, read_range

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import servers

DELAY_SECONDS = 0.03
NODES = 4


def relay(listener, port, sent):
    """Pass connections on to `port`. Each request waits first, and `sent` counts the bytes of the answers."""

    async def pump(reader, writer, is_request):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 20):
                if is_request:  # a GET or a HEAD arrives in one piece
                    await asyncio.sleep(DELAY_SECONDS)
                else:
                    sent.value += len(data)
                writer.write(data)
                await writer.drain()
        writer.close()

    async def connected(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pump(reader, far_writer, True), pump(far_reader, writer, False))

    async def serve():
        await (await asyncio.start_server(connected, sock=listener, backlog=256)).serve_forever()

    asyncio.run(serve())


@contextmanager
def slow_s3(shards, scratch):
    """The shards' URL, the count of bytes sent, and the servers' processes."""
    (scratch / "s3").mkdir()
    server, context = servers.S3Server(scratch / "s3"), multiprocessing.get_context("fork")
    listener, sent = socket.create_server(("127.0.0.1", 0)), context.RawValue("q")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    os.environ.update(servers.s3_variables(listener.getsockname()[1]))
    (proxy := context.Process(target=relay, args=(listener, server.port, sent), daemon=True)).start()
    try:
        with server:
            yield server.upload(shards, "shards"), sent, [proxy.pid, server.process.pid]
    finally:
        proxy.kill()


def pin(pids, cores):
    for thread in (thread for pid in pids for thread in psutil.Process(pid).threads()):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)


def epoch(url, scratch, workers, rank=0, world_size=1):
    """Milliseconds a sample, as a new node runs it: opening the source counts, and nothing is cached."""
    with tempfile.TemporaryDirectory(dir=scratch) as os.environ["STREAMSEG_CACHE_DIR"]:
        start = time.perf_counter()
        train = ss.recipes.ade20k_train(ss.sources.shards(url).shuffle().shard(rank, world_size))
        samples = drain(train.batch(4, stride=32).loader(workers))
        return (time.perf_counter() - start) * 1e3 / samples


def request_cost(url, scratch, count=512, size=43_000):
    """Milliseconds of CPU for a range of one sample's size, with its write to the disk cache."""
    with tempfile.TemporaryDirectory(dir=scratch) as os.environ["STREAMSEG_CACHE_DIR"]:
        start = time.process_time()
        sum(map(len, overlapped(lambda at: read_range(url, at, at + size), range(count), url)))
        return (time.process_time() - start) * 1e3 / count


def remote(shards, scratch, rounds):
    cores, size = sorted(os.sched_getaffinity(0)), sum(path.stat().st_size for path in shards.glob("*.tar"))
    settings = {
        "1 worker, with 2 cores that the servers share": (1, cores[:2], cores[:2]),
        "1 worker, whose core also fetches; the servers have another": (1, cores[:1], cores[-1:]),
        "2 workers, on 2 cores that the servers share": (2, cores[:2], cores[:2]),
    }
    with slow_s3(shards, scratch) as (url, sent, pids):
        epoch(url, scratch, 2, 0, 16)  # imports and kernels
        print(f"S3 with {DELAY_SECONDS * 1e3:.0f} ms a request, from a cold cache, against the same shards on disk")
        for title, (workers, own, others) in settings.items():
            pin([os.getpid()], own)
            pin(pids, others)
            times = [(epoch(shards, scratch, workers), epoch(url, scratch, workers)) for _ in range(rounds)]
            near, far = zip(*times, strict=True)
            print(f"  {title}: {median(far):.2f} ms a sample against {median(near):.2f}, speed {ratio(near, far)}")
        pin([os.getpid()], cores)
        first = f"{url}/{min(shards.glob('*.tar')).name}"
        print(f"A request takes {median(request_cost(first, scratch) for _ in range(rounds)):.2f} ms of CPU")
        fetched = []
        for rank in range(NODES):
            before = sent.value
            epoch(url, scratch, 2, rank, NODES)
            fetched.append(f"{(sent.value - before) / (size / NODES):.2f}×")
        print(f"Each of {NODES} nodes fetched {', '.join(fetched)} its share of {size / 1e6:.0f} MB, with all headers")


def local(shards, rounds):
    """Both shuffle, and run streamseg's decoders on image and label. Rounds are parts of one long epoch."""
    import webdataset

    coding = LabelCoding(150, 255, reduce_zero_label=True)

    def decoded(sample):
        image, label = (decode_picture(sample[name], name, MAX_PIXELS).upright() for name in ("jpg", "seg.png"))
        return image.colors(), coding.class_ids(label, "seg.png")

    paths = sorted(map(str, shards.glob("*.tar")))
    endless = webdataset.WebDataset(paths * 1000, shardshuffle=len(paths))
    theirs = iter(endless.shuffle(1000, initial=1000).map(decoded))
    ours = ((sample.image, sample.semantic) for sample in ss.sources.shards(shards).shuffle().repeat().decode())
    passes = {
        "streamseg": lambda: sum(1 for _ in islice(ours, 96)),
        "webdataset": lambda: sum(1 for _ in islice(theirs, 96)),
    }
    report("Local shards, read and decoded on one thread", time_in_turns(passes, rounds))


def cached(root, files, scratch, rounds):
    source = ss.sources.cityscapes(root, "train").take(files)
    repeats = max(8 // len(source), 1)
    pairs = [(sample.path, str(root / "gtFine/train" / f"{sample.key}_gtFine_labelIds.png")) for sample in source]
    train = ss.recipes.cityscapes_train(source.repeat(repeats).decode().cache(scratch / "samples"))
    loader = train.batch(2, stride=32).loader(workers=0)
    recipe = peers.Recipe(short=1024, crop=(512, 1024), reduce_zero_label=False, batch_size=2)
    passes = {"streamseg": lambda: drain(loader), "mmsegmentation": peers.mmsegmentation(pairs * repeats, recipe)}
    report(f"Cityscapes through cache(), {len(source)} files", time_in_turns(passes, rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ade20k", type=Path, help="the folder ADEChallengeData2016; its validation files are used")
    parser.add_argument("--cityscapes", type=Path, help="the folder with leftImg8bit and gtFine; train is used")
    parser.add_argument("--samples", type=int, default=1920, help="in the shards; files are repeated under new keys")
    parser.add_argument("--files", type=int, default=40, help="cache at most this many of Cityscapes")
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    if not (arguments.ade20k or arguments.cityscapes):
        parser.error("give --ade20k, --cityscapes or both")
    if arguments.ade20k and not servers.find_weed():
        parser.error("SeaweedFS is missing; run scripts/install-seaweedfs on this environment")
    print(machine())
    scratch = Path(tempfile.mkdtemp(prefix="streamseg-"))
    try:
        if arguments.ade20k:
            source = ss.sources.ade20k(arguments.ade20k, "validation")
            many = ss.concat([source] * -(-arguments.samples // len(source))).take(arguments.samples)
            ss.pack(many, scratch / "shards", shard_mb=8)
            remote(scratch / "shards", scratch, arguments.rounds)
            local(scratch / "shards", 20 * arguments.rounds)
        if arguments.cityscapes:
            cached(arguments.cityscapes, arguments.files, scratch, 4 * arguments.rounds)
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
