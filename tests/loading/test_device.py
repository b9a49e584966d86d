import collections
import contextlib
import dataclasses
import threading

import pytest
import torch
from support import augmented, contents, numbered
from torchdata import nodes

import streamseg as ss

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Targets:
    values: torch.Tensor


def test_every_tensor_of_a_batch_moves(shapes):
    pipe = shapes.decode().map(lambda s: s.replace(extras={"n": 1})).views(lambda view: view).batch(2)
    batch = next(iter(pipe.loader(1, device="meta")))
    view = batch.views[0]
    tensors = [batch.is_filler, *batch.original_semantic, *view.images.decompose(), view.semantic, view.extras["n"]]
    assert {tensor.device.type for tensor in tensors} == {"meta"}


def test_what_a_map_makes_of_a_batch_moves_too():
    def convert(batch):
        return {"pair": Pair(batch.is_filler, [Targets(batch.is_filler)]), "keys": batch.keys, "batch": batch}

    (result,) = numbered(1).batch(1).map(convert).loader(0, device="meta")
    assert result["pair"].left.is_meta
    assert result["pair"].right[0].values.is_meta
    assert result["batch"].is_filler.is_meta
    assert result["keys"] == ["0"]


@pytest.fixture
def fake_cuda(monkeypatch):
    """Records CUDA calls. It shows their order and their streams, not that a GPU accepts them."""
    calls, local = [], threading.local()

    class Stream:
        def __init__(self, device, name="side"):
            self.name = name
            calls.extend([("stream", "new")] * (name == "side"))

        def record_event(self):
            calls.append(("event", self.name))
            return len(calls)

        def wait_event(self, event):
            calls.append(("wait", self.name, calls[event - 1]))

    @contextlib.contextmanager
    def use(stream):
        local.name = stream.name
        yield
        local.name = "user"

    def to(tensor, device, non_blocking=False):
        calls.append(("copy", getattr(local, "name", "user"), device, non_blocking, hasattr(tensor, "was_pinned")))
        return tensor.clone()

    def pin(tensor):
        pinned = tensor.clone()
        pinned.was_pinned = True
        return pinned

    def on_main():
        return int(threading.current_thread() is threading.main_thread())

    fakes = {"Stream": Stream, "stream": use, "device": lambda device: contextlib.nullcontext()}
    fakes |= {"device_count": lambda: 2, "current_device": on_main, "current_stream": lambda d: Stream(d, "user")}
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: calls.append(("claim", stream.name)))
    return calls


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_cuda_copies_are_pinned_run_ahead_on_a_side_stream_and_leave_the_state_exact(fake_cuda, executor):
    loader, before = numbered(6).batch(2).loader(2, executor=executor, device="cuda"), set(threading.enumerate())
    running = iter(loader)
    assert next(running).keys == ["0", "1"]
    running._run.helpers[0].pause()
    copy = ("copy", "side", torch.device("cuda", 1), True, True)
    assert [call for call in fake_cuda if call[1] == "side"] == [
        copy,
        copy,
        ("event", "side"),
    ] * 2  # is_filler and indices
    assert [call for call in fake_cuda if call[1] == "user"] == [
        ("wait", "user", ("event", "side")),
        *[("claim", "user")] * 2,
    ]
    assert loader.state_dict()["position"] == 2
    loader.close()
    assert [batch.keys for batch in running] == [["2", "3"], ["4", "5"]]
    loader.close()
    assert not [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("streamseg")]


def test_every_epoch_behind_a_prefetcher_uses_the_callers_gpu_and_one_side_stream(fake_cuda):
    loader = nodes.Loader(nodes.Prefetcher(numbered(6).batch(2).to_node(0, device="cuda"), 1))
    assert [len(list(loader)) for _ in range(3)] == [3] * 3
    assert {call[2] for call in fake_cuda if call[0] == "copy"} == {torch.device("cuda", 1)}
    assert fake_cuda.count(("stream", "new")) == 1


@pytest.mark.parametrize(("device", "dtype"), [("mps", torch.float32), ("cpu", torch.float64)])
def test_float64_is_narrowed_only_for_a_device_that_lacks_it(monkeypatch, device, dtype):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: tensor)
    pipe = numbered(1).map(lambda sample: [torch.tensor(0.25, dtype=torch.float64), torch.tensor(2**40)])
    ((real, whole),) = pipe.loader(0, device=device)
    assert (real.dtype, real.item(), whole.item()) == (dtype, 0.25, 2**40)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize("late", [False, True])
def test_a_gpu_gets_the_same_bytes(shapes, executor, late):
    pipe = augmented(shapes).batch(4, normalize_on_device=late)
    batches = list(pipe.loader(2, executor=executor, device="cuda"))
    assert all(batch.images.device.type == "cuda" for batch in batches)
    assert contents(batch.to("cpu") for batch in batches) == contents(pipe)
    assert isinstance(pinned := pipe[0].pin_memory(), ss.Batch)
    assert pinned.semantic.is_pinned()
