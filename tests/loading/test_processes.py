"""Worker processes, and what is left when a loop ends in any way."""

import dataclasses
import itertools
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from support import PROJECT, augmented, contents, environment, noise, numbered, python
from torch.utils.data import DataLoader

import streamseg as ss


def workers():
    helpers = ("resource_tracker", "forkserver")  # Python's own, which live as long as the interpreter
    children = psutil.Process().children()
    return [c for c in children if c.status() == "zombie" or not any(name in " ".join(c.cmdline()) for name in helpers)]


def leftovers():
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("streamseg")]
    slabs = [area for area in psutil.Process().memory_maps() if "memfd:streamseg" in area.path]
    return threads + workers() + slabs


@pytest.fixture(autouse=True)
def _earlier_tests_are_forgotten():
    import gc

    gc.collect()


@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver"])
def test_processes_give_the_same_bytes_as_threads_with_lambdas(shapes, start_method):
    offset = 3
    pipe = augmented(shapes.shuffle()).map(lambda s: s.replace(image=s.image + offset)).batch(3, channels_last=True)
    threads = pipe.loader(2)
    with pipe.loader(2, executor="processes", start_method=start_method) as processes:
        assert [contents(processes), contents(processes)] == [contents(threads), contents(threads)]


def test_notebook_functions_and_classes_work_under_spawn():
    cell = """
import dataclasses, streamseg as ss
@dataclasses.dataclass
class Result:
    keys: list
def wrap(batch):
    return Result(batch.keys)
pipe = ss.sources.samples([ss.Sample("a")]).batch(1).map(wrap)
print([list(pipe.loader(1, executor="processes", start_method=m)) == [Result(["a"])] for m in ("spawn", "fork")])
"""
    assert python("-c", cell) == "[True, True]\n"


@dataclasses.dataclass
class Custom:
    values: object


def test_any_result_arrives_whole():
    def result(sample):
        size = 4 ** int(sample.key)  # so that slabs grow
        big = torch.arange(size * 6.0).reshape(2, 3, size)
        views = [big.permute(2, 0, 1), big[:, 1], big[1, 1], big.bfloat16(), big > 3, big[:1].expand(4, 3, size)]
        return Custom([*views, torch.tensor(5), torch.empty(0, 4), np.arange(size), np.empty((0, 2))])

    pipe = numbered(9).map(result)
    for ours, plain in zip(pipe.loader(2, executor="processes"), pipe, strict=True):
        torch.testing.assert_close(ours.values, plain.values, rtol=0, atol=0)


def test_a_map_may_keep_its_last_batch(shapes):
    last = []

    def check_the_last(batch):
        is_intact = all(torch.equal(*pair) for pair in last)
        last[:] = [*last[-5:], (batch.semantic, batch.semantic.clone())]
        return batch.semantic, is_intact

    assert all(ok for _, ok in augmented(shapes).batch(1).map(check_the_last).loader(1, executor="processes"))


def test_a_killed_worker_is_a_prompt_clear_error_and_the_loader_recovers(tmp_path):
    def die_once(sample):
        if sample.key == "3" and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    with numbered(40).map(die_once).loader(2, executor="processes") as loader:
        with pytest.raises(RuntimeError, match=r"worker 1 .* SIGKILL.*memory"):
            list(loader)
        assert not workers()
        assert len(list(loader)) == 40


def test_a_dead_worker_is_noticed_while_waiting_for_another():
    def work(sample):
        return time.sleep(600) if sample.key == "0" else os._exit(3)

    with pytest.raises(RuntimeError, match="status 3"):
        list(numbered(2).map(work).loader(2, executor="processes"))
    assert not workers()


@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize("ending", ["break", "exception", "interrupt", "close", "forgotten"])
def test_nothing_is_left_behind(shapes, executor, ending):
    list(augmented(shapes).batch(2))  # the end of a pass does not wait for a thread that is still compiling
    loader = augmented(shapes).batch(2).loader(2, executor=executor)
    try:
        for _ in loader:
            assert leftovers() or loader.epoch
            if ending == "break":
                break
            if ending in ("exception", "interrupt"):
                raise KeyError if ending == "exception" else KeyboardInterrupt
    except (KeyError, KeyboardInterrupt):
        pass
    del _
    if ending == "close":
        loader.close()
    if ending == "forgotten":
        del loader
    assert leftovers() == []


@pytest.mark.parametrize(
    ("executor", "start_method", "ending"),
    [
        *(("threads", "", ending) for ending in ("exit", "exception", "ctrl-c")),
        *(("processes", "fork", ending) for ending in ("exit", "exception", "ctrl-c", "kill")),
        ("processes", "spawn", "ctrl-c"),
        ("processes", "forkserver", "kill"),
    ],
)
def test_the_interpreter_ends_cleanly_mid_epoch(executor, start_method, ending):
    shared_before = set(os.listdir("/dev/shm"))
    command = [sys.executable, PROJECT / "tests/programs/ending.py", executor, start_method, ending]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, env=environment(), preexec_fn=default_interrupt, **options) as program:
        children = [int(pid) for pid in program.stdout.readline().split()]
        if ending == "ctrl-c":
            os.killpg(program.pid, signal.SIGINT)
        errors = program.communicate(timeout=120)[1]  # returns once every child has closed the pipes too
    assert program.returncode == {"exit": 0, "exception": 1, "ctrl-c": -signal.SIGINT, "kill": -signal.SIGKILL}[ending]
    assert errors.count("Traceback") == (ending in ("exception", "ctrl-c")), errors
    assert len(children) >= 2 * (executor == "processes")
    assert wait_until_gone(children)
    assert set(os.listdir("/dev/shm")) <= shared_before


def default_interrupt():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would inherit it as ignored


def wait_until_gone(pids):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != "zombie"
        except psutil.NoSuchProcess:
            return False

    return any(not any(map(is_running, pids)) or time.sleep(0.1) for _ in range(100))


@pytest.fixture
def spare_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield lambda count: resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + count, limits[1]))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_many_held_batches_need_few_files_and_nothing_in_dev_shm(shapes, spare_files):
    pipe = augmented(shapes.repeat(8)).batch(1)
    expected, used_before = contents(pipe), psutil.disk_usage("/dev/shm").used
    spare_files(24)
    held = list(pipe.loader(2, executor="processes"))
    assert psutil.disk_usage("/dev/shm").used == used_before
    assert contents(held) == expected


@pytest.mark.parametrize("spare", [3, 8])
def test_too_low_a_file_limit_says_what_is_needed(shapes, spare_files, spare):
    pipe = augmented(shapes).batch(1)
    pipe[0]
    spare_files(spare)
    with pytest.raises(OSError, match=r"up to 22 more open files.*ulimit -n"):
        list(pipe.loader(2, executor="processes"))


def test_the_listing_is_never_sent_to_workers(shapes, monkeypatch):
    def refuse(self):
        raise AssertionError("the listing was pickled")

    monkeypatch.setattr(type(shapes._program.source.listing), "__reduce__", refuse)
    assert len(list(shapes.decode().loader(1, executor="processes", start_method="forkserver"))) == 23


def test_what_cannot_be_sent_is_explained():
    lock = threading.Lock()
    pipe = numbered(2).map(lambda sample: lock and sample.key)
    assert list(pipe.loader(1, executor="processes", start_method="fork")) == ["0", "1"]
    with pytest.raises(TypeError, match="executor='threads'"):
        list(pipe.loader(1, executor="processes", start_method="spawn"))


def test_a_data_error_keeps_its_path(tmp_path):
    (tmp_path / "a.png").touch()
    with pytest.raises(ss.DataError) as caught:
        list(ss.sources.images(tmp_path).decode().loader(1, executor="processes"))
    assert caught.value.path == str(tmp_path / "a.png")
    assert "decode_picture" in str(caught.value.__cause__)


def twice(items):
    for item in items:
        yield from (item, item)


def has_pixels(sample):
    return sample.image.any()


STREAMS = {
    "filter": lambda p: augmented(p.shuffle().decode().filter(lambda s: s.key != "0001")),
    "pending work": lambda p: augmented(p).filter(has_pixels).pad(height=160, width=160).random_rotate(20),
    "crop": lambda p: p.decode().crop(top=9, left=7, height=50, width=60).flip().filter(bool).resize(scale=1.7),
    "pad": lambda p: p.decode().crop(top=9, left=7, height=50, width=60).pad(divisor=32).filter(bool).rotate(10),
    "tiles": lambda p: p.take(1).decode().tiles(height=96, width=96).filter(has_pixels).photometric_distortion(),
    "through": lambda p: p.decode().random_rotate(30).through(twice).shuffle(buffer=3).resize(scale=0.5),
    "iterable": lambda p: augmented(ss.sources.stream(list(p)).shuffle()).replace_errors(1),
    "mux": lambda p: augmented(p).mux(augmented(p.shuffle().seed(2))).take(7),
}


@pytest.mark.parametrize(("name", "start_method"), [*((name, "fork") for name in STREAMS), ("mux", "spawn")])
def test_a_streams_steps_run_in_processes_and_give_the_same_bytes(shapes, name, start_method):
    pipe = STREAMS[name](shapes.take(5)).map(lambda sample: sample.replace(label=os.getpid())).batch(2)
    with pipe.loader(2, executor="processes", start_method=start_method) as loader:
        batches = [*loader, *loader]
    assert contents(batches) == contents([*pipe, *pipe])
    assert os.getpid() not in torch.cat([batch.labels for batch in batches])
    assert not workers()


def test_a_large_tiff_passes_a_filter_in_processes(tmp_path):
    tifffile = pytest.importorskip("tifffile")
    for folder, pixels in (("images", noise(4200, 4200, 3)), ("labels", noise(4200, 4200, high=3))):
        (tmp_path / folder).mkdir()
        tifffile.imwrite(tmp_path / folder / "a.tif", pixels, tile=(256, 256))
    source = ss.sources.segmentation(tmp_path / "images", tmp_path / "labels", num_classes=3).repeat(3).decode()
    pipe = source.flip().filter(bool).random_crop(height=40, width=40).batch(2)
    assert contents(pipe.loader(1, executor="processes")) == contents(pipe)


def test_an_endless_iterable_ends_its_processes_and_loses_nothing():
    loader = ss.sources.stream(itertools.count(), endless=True).map(str).loader(2, executor="processes")
    for first in (0, 3):
        assert list(itertools.islice(loader, 3)) == [str(first + n) for n in range(3)]
        assert not workers()


def test_an_item_that_cannot_be_sent_is_explained():
    with pytest.raises(TypeError, match=r"an item cannot be sent.*executor='threads'"):
        list(ss.sources.stream([threading.Lock()]).map(str).loader(1, executor="processes"))


MODULES_OWN = np.random.RandomState(0)


class Jitter:
    shared = random.Random(0)

    def __init__(self):
        self.parts = [{"numpy": np.random.default_rng(0)}, torch.Generator().manual_seed(0)]

    def __call__(self, sample):
        own = self.parts[0]["numpy"].random(), torch.rand((), dtype=torch.float64, generator=self.parts[1]).item()
        return [*own, self.shared.random(), MODULES_OWN.rand()]


@pytest.mark.parametrize(
    "load",
    [lambda p: p.loader(2, executor="processes"), lambda p: DataLoader(p, batch_size=None, num_workers=2)],
    ids=["ours", "torch's"],
)
def test_generators_that_a_function_keeps_draw_differently_in_each_worker_and_pass(load):
    jitter = Jitter()
    loader = load(numbered(6).map(lambda sample: jitter(sample)))
    assert len({draw for _ in range(2) for draws in loader for draw in draws}) == 48
