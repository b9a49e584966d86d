"""Nothing waits for ever: not for a function that never returns, nor across a fork."""

import _thread
import ctypes
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import numba
import numpy as np
import psutil
import pytest
from servers import WebServer
from support import augmented, contents, environment, ids, noise, numbered, save

import streamseg as ss
from streamseg._loading import threads
from streamseg._loading.processes import pool

pytestmark = [pytest.mark.timeout(120), pytest.mark.xdist_group("shared_memory")]
EXECUTORS = pytest.mark.parametrize("executor", ["threads", "processes"])


@pytest.fixture
def hang(monkeypatch):
    """A function that returns only once the test is over."""
    monkeypatch.setattr(threads, "SECONDS_TO_STOP", 0.05)
    monkeypatch.setattr(pool, "SECONDS_TO_STOP", 0.05)
    is_over = threading.Event()
    yield is_over.wait
    is_over.set()


def stuck_at(key, hang):
    def load(sample):
        if sample.key == key:
            hang()
        return sample

    return load


def said(error):
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


@EXECUTORS
def test_a_timeout_names_the_sample_the_step_and_the_line_after_all_earlier_batches(hang, executor):
    seen, loader = [], numbered(12).map(stuck_at("6", hang)).batch(4).loader(2, executor=executor, timeout=1)
    with pytest.raises(TimeoutError, match=r"timeout=1 s.* in step map\(load\) on sample '6'\n") as caught:
        seen.extend(batch.keys for batch in loader)
    assert list(map(list, seen)) == [list("0123")]
    assert "hang()" in said(caught.value)
    assert loader.state_dict()["position"] == 4


def test_a_timeout_names_the_partner_that_is_stuck(hang):
    pipe = numbered(2).map(stuck_at("1", hang)).combine(lambda sample, partners, rng: sample).batch(1)
    with pytest.raises(TimeoutError, match=r"in step map\(load\) on sample '1', in step combine.* on sample '0'"):
        list(pipe.loader(1, timeout=0.5))


def test_a_timeout_names_the_sample_that_is_stuck_while_others_are_half_decoded(hang, tmp_path):
    class Stuck(ss.Decoder):
        def decode(self, sample, decoding):
            hang()

    samples = [ss.Sample(key, path=save(tmp_path / f"{key}.png", noise(8, 8))) for key in "abc"]
    samples[1] = ss.Sample("b", decoder=Stuck())
    with pytest.raises(TimeoutError, match=r"in step decode\(\) on sample 'b'\n"):
        list(ss.sources.samples(samples).map(lambda sample: sample).decode().batch(3).loader(1, timeout=0.5))


def test_a_worker_that_holds_the_gil_is_named_by_its_job_and_killed():
    load = stuck_at("2", lambda: ctypes.PyDLL(None).sleep(600))
    before = psutil.Process().children()
    with pytest.raises(TimeoutError, match="has sample '2', sample '3'"):
        list(numbered(4).map(load).batch(2).loader(1, executor="processes", timeout=1))
    assert set(psutil.Process().children()) <= set(before)


def test_a_timeout_covers_a_filter_a_source_and_a_lazy_sequence(hang):
    class Lazy:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return ss.Sample(label=int(index < 2 or hang()))

    lazy = ss.sources.samples(Lazy())
    for pipe, expected in [
        (ss.sources.stream(list(numbered(3))).filter(stuck_at("1", hang)), r"filter\(load\) on sample '1'"),
        (ss.sources.stream(lambda: iter(hang, True)), "reading its source"),
        (lazy, "item 2"),
    ]:
        with pytest.raises(TimeoutError, match=expected):
            list(pipe.loader(1, timeout=0.5))
    with pytest.raises(TimeoutError, match="item 2"):
        lazy.loader(1, timeout=0.5).state_dict()


def test_a_timeout_names_the_sample_whose_server_is_silent(hang, tmp_path):
    save(tmp_path / "a.png", noise(8, 8))
    with WebServer(tmp_path) as server:
        pipe = ss.sources.table([{"image": f"{server.url}/a.png"}]).decode()
        server.on_get = hang
        with pytest.raises(TimeoutError, match=r"fetching sample '.*a"):
            list(pipe.loader(1, timeout=1))


@pytest.mark.parametrize("wait", ["threads", "processes", "timeout", "server"])
def test_a_ctrl_c_that_does_not_wake_the_wait_is_noticed(hang, tmp_path, wait, monkeypatch):
    """`interrupt_main` only marks the signal, which is all that is left of one that came just before the wait."""
    save(tmp_path / "a.png", noise(8, 8))
    monkeypatch.setenv("STREAMSEG_RETRY_SECONDS", "1000")
    options = {"processes": {"executor": "processes"}, "timeout": {"timeout": 1000}}.get(wait, {})
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with WebServer(tmp_path) as server:
        remote = ss.sources.table([{"image": f"{server.url}/a.png"}]).decode()
        server.on_get, pipe = hang, remote if wait == "server" else numbered(1).map(stuck_at("0", hang))
        try:
            with pipe.loader(1, **options) as loader, pytest.raises(KeyboardInterrupt):  # noqa: PT012
                threading.Timer(0.4, _thread.interrupt_main).start()
                list(loader)
        finally:
            signal.signal(signal.SIGINT, handler)


@EXECUTORS
def test_a_timeout_changes_no_batch_and_does_not_count_the_loops_own_time(shapes, executor):
    pipe = augmented(shapes.shuffle()).batch(6)
    expected = contents([*pipe, *pipe])
    with pipe.loader(2, executor=executor, timeout=60) as loader:
        assert contents([*loader, *loader]) == expected
    with numbered(2).loader(1, executor=executor, timeout=1) as loader:
        assert ids(sample for sample in loader if sample.key == "1" or not time.sleep(1.2)) == [0, 1]


def test_compiling_does_not_count_as_being_stuck():
    def slow_to_compile():
        raise NotImplementedError

    numba.extending.overload(slow_to_compile)(lambda: time.sleep(1) or (lambda: 7))
    kernel = numba.njit(lambda: slow_to_compile())
    assert list(numbered(1).map(lambda _: kernel()).loader(1, timeout=0.4)) == [7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0}, "timeout must be above 0"),
        ({"timeout": 1e30}, "timeout must be a finite number"),
        ({"timeout": 1, "workers": 0}, "at least one worker"),
        ({"prefetch": 10**9}, "prefetch=1000000000.*limit of 4,096"),
        ({"workers": 10**6}, "workers=1000000.*limit of 4,096"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        numbered(1).loader(**options)


@EXECUTORS
def test_a_stuck_worker_blocks_neither_break_nor_another_samples_error(hang, executor):
    is_stuck = multiprocessing.Event()
    pipe = numbered(8).map(stuck_at("1", lambda: is_stuck.set() or hang()))
    for sample in pipe.loader(2, executor=executor):
        assert is_stuck.wait(60)
        assert sample.key == "0"
        break
    with pytest.raises(KeyError, match="depth"):
        list(pipe.map(lambda sample: time.sleep(0.1) or {}["depth"]).loader(2, executor=executor))


@EXECUTORS
def test_an_endless_iterable_loses_no_item_whose_job_outlasts_a_break(hang, executor, tmp_path):
    def load(number):
        while number == 1 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return number

    with ss.sources.stream(itertools.count(), endless=True).map(load).loader(2, executor=executor) as loader:
        assert next(iter(loader)) == 0
        (tmp_path / "go").touch()
        assert list(itertools.islice(loader, 7)) == list(range(1, 8))


def test_one_ctrl_c_ends_a_program_whose_threads_sleep_or_call_torch_for_ever():
    program = """if True:
        import os, signal, time, torch, streamseg as ss
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def stuck(sample):
            os.write(1, b".")
            while True:
                time.sleep(600) if sample.key == "a" else torch.ones(99, 99) @ torch.ones(99, 99)
        list(ss.sources.samples([ss.Sample("a"), ss.Sample("b")]).map(stuck).loader(2))
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": environment()}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
        try:
            assert child.stdout.read(2) == b".."
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[1].count(b"Traceback") == 1
            assert child.returncode == -signal.SIGINT
        finally:
            child.kill()


def in_a_child(work):
    """Start `work` after a plain fork. Returns a function that waits for its result."""
    ours, theirs = multiprocessing.Pipe()
    if not (pid := os.fork()):
        try:
            theirs.send(work())
            multiprocessing.util._exit_function()  # as at the interpreter's exit
        except BaseException as error:
            theirs.send(error)
        finally:
            os._exit(0)

    def result():
        if not ours.poll(60):
            os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        return ours.recv() if ours.poll() else "it hangs"

    return result


@EXECUTORS
@pytest.mark.parametrize("timeout", [None, 60])
def test_both_sides_go_on_after_a_fork_between_epochs_or_within_one(executor, timeout):
    pipe = numbered(30).shuffle()
    with pipe.loader(2, executor=executor, timeout=timeout) as loader:
        list(loader)
        expected = ids(pipe.at_epoch(1))
        assert in_a_child(lambda: ids(loader))() == expected
        running = iter(loader)
        next(running)
        assert in_a_child(lambda: ids(running))() == expected[1:]
        assert in_a_child(loader.close)() is None
        assert ids(running) == expected[1:]


def test_a_fork_while_another_thread_waits_for_a_batch(hang):
    parent, is_stuck = os.getpid(), threading.Event()
    loader = numbered(3).repeat().map(lambda s: (os.getpid() != parent or is_stuck.set() or hang()) and s).loader(1)
    threading.Thread(target=lambda: next(iter(loader)), daemon=True).start()
    assert is_stuck.wait(60)
    assert in_a_child(lambda: ids(itertools.islice(loader, 4)))() == [0, 1, 2, 0]


def test_a_batch_that_a_forked_child_holds_is_not_overwritten():
    pipe = numbered(20).map(lambda sample: np.full(1 << 17, int(sample.key), np.uint8))
    with pipe.loader(1, executor="processes") as loader:
        running, is_done = iter(loader), multiprocessing.Event()
        held = [next(running) for _ in range(2)]
        result = in_a_child(lambda: is_done.wait(60) and [np.unique(array).tolist() for array in held])
        held.clear()
        assert [array[0] for array in running] == list(range(2, 20))
        is_done.set()
    assert result() == [[0], [1]]


class Busy(Exception):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.lock, self.code = threading.Lock(), 7


@pytest.mark.parametrize("arguments", [("it is busy",), ("it is busy", threading.Lock())])
def test_an_error_that_holds_a_lock_keeps_its_type_and_all_else(arguments):
    def load(sample):
        raise Busy(*arguments)

    with pytest.raises(Busy, match="it is busy") as caught:
        list(numbered(1).map(load).loader(1, executor="processes"))
    assert (caught.value.code, caught.value.__notes__) == (7, ["in step map(load) on sample '0'"])
