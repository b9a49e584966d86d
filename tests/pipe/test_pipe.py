"""Building pipes."""

import inspect

import numpy as np
import pytest
import torch
from support import ids, numbered, python

import streamseg as ss

WRONG = {
    "resize()": "short=",
    "resize(height=4)": "both height",
    "resize(short=4, scale=2)": "or scale",
    "resize(512)": "positional",
    "resize(size=(4, 4))": r"resize\(short, long.*'size'",
    "resize(short=4.5)": "integer",
    "resize(short=9, long=4)": "exceed",
    "resize(scale=float('nan'))": "finite",
    "resize(scale=2, label_rule='x')": "'center'",
    "random_resize(short=4)": "nothing to draw",
    "random_resize(scale=(2, 1))": "lowest",
    "random_resize(scale=(0, 1))": "above 0",
    "random_resize(short=[1, 2, 3])": "pair",
    "random_resize(choices=[(4, 4)])": "such as",
    "random_crop(height=0, width=4)": "at least 1",
    "random_crop(height=4, width=4, max_class_ratio=75)": "from 0 to 1",
    "crop(top=-1, left=0, height=1, width=1)": "at least 0",
    "random_flip(2)": "from 0 to 1",
    "flip('left')": "'horizontal'",
    "pad()": "divisor",
    "normalize(mean=1)": "both",
    "normalize(0, 0)": "above 0",
    "photometric_distortion(contrast=0.5)": "pair",
    "batch(0)": "at least 1",
    "batch(2, dtype='half')": "float16",
    "batch(2).batch(2)": "already",
    "batch(2).flip()": "before batch",
    "batch(2).shuffle()": "before batch",
    "shard().shard()": "already",
    "shard(2, 2)": "below",
    "shard(0)": "both",
    "shard(tail='cut')": "'pad'",
    "repeat().shuffle()": "before it",
    "repeat().repeat()": "endless",
    "take(-1)": "at least 0",
    "seed('a')": "integer",
    "map(3)": "function",
    "views()": "one function",
    "views(lambda v: v.batch(2))": "single samples",
    "views(lambda v: None)": "returned None",
    "loader(-1)": "at least 0",
    "loader(executor='gpu')": "'threads'",
    "loader(device='cuda:99')": "GPUs",
    "loader(device='gpu')": "not a torch device",
}


@pytest.mark.parametrize(("call", "message"), WRONG.items(), ids=WRONG)
def test_wrong_arguments_are_refused_when_the_pipe_is_built(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        eval(f"pipe.{call}", {"pipe": numbered(4)})


def test_a_pixel_step_before_decode_is_refused(shapes):
    with pytest.raises(ValueError, match=r"put \.decode\(\) before"):
        shapes.shuffle().flip()


def test_a_pipe_is_a_datapipe_that_stays_usable_and_allows_many_iterators():
    source = numbered(5)
    derived = source.take(2)
    assert isinstance(derived, torch.utils.data.IterDataPipe)
    assert [(a.key, b.key) for a, b in zip(source, source, strict=True)] == [(str(i), str(i)) for i in range(5)]
    assert (ids(derived), len(source)) == ([0, 1], 5)
    assert [(a.key, b.key) for a, b in derived.zip(source)] == [("0", "0"), ("1", "1")]


def test_indexing_is_epoch_zero():
    pipe = numbered(10).shuffle().batch(3)
    first = [batch.keys for batch in pipe]
    assert [pipe[i].keys for i in range(4)] == first != [batch.keys for batch in pipe]
    assert pipe[-1].keys == first[-1]
    assert numbered(3).repeat()[3 * 10**12 + 1].key == "1"
    with pytest.raises(IndexError):
        pipe[4]


def test_repr_lists_the_steps():
    pipe = numbered(3).shuffle().shard().random_flip(0.25).map(len).batch(2, stride=8)
    expected = ["shuffle()", "shard()", "random_flip(p=0.25)", "map(len)", "batch(2, stride=8)"]
    assert repr(pipe).split("\n  .") == ["samples(list)  # 3 samples", *expected]


def test_apply_and_map_after_batch():
    pipe = numbered(4).apply(lambda pipe: pipe.take(3).batch(2)).map(lambda batch: batch.keys)
    assert list(pipe) == [["0", "1"], ["2"]]


def test_a_map_that_returns_the_wrong_thing_is_explained():
    with pytest.raises(TypeError, match="returned None"):
        numbered(1).map(lambda sample: None)[0]
    with pytest.raises(TypeError, match="move that map after batch"):
        numbered(1).map(lambda sample: np.zeros(1)).batch(1)[0]


def test_steps_show_their_signature_and_docstring_on_the_method():
    assert list(inspect.signature(numbered(1).random_crop).parameters)[:3] == ["height", "width", "max_class_ratio"]
    assert "eleventh" in ss.Pipe.random_crop.__doc__


def test_mypy_sees_signatures_and_item_types(tmp_path):
    api = pytest.importorskip("mypy.api")
    program = """import streamseg as ss
pipe = ss.sources.images("x").decode().flip()
pipe.random_crop(height="4", width=4)
pipe.random_corp()
for batch in pipe.batch(2).loader():
    reveal_type(batch)
reveal_type(pipe.map(lambda sample: sample.key)[0])
"""
    (tmp_path / "program.py").write_text(program)
    report = api.run([str(tmp_path / "program.py")])[0]
    for words in ('Argument "height"', 'no attribute "random_corp"', 'batch.Batch"', 'str"', "Found 2 errors"):
        assert words in report


def test_importing_changes_no_global_setting():
    before = "import os, torch, multiprocessing as m; a = dict(os.environ), torch.get_num_threads(); import streamseg"
    check = "print(a == (dict(os.environ), torch.get_num_threads()), m.get_start_method(allow_none=True))"
    assert python("-c", f"{before}; {check}") == "True None\n"
