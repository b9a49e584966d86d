"""Most modules are imported on first use, which only a fresh interpreter shows."""

import subprocess
import sys

from stored import FIXTURES

PROGRAM = """
import os, pydoc, signal, sys, threading, time, types
import pytest
import streamseg as ss

def loaded(*parts):
    return [name for name in sys.modules if name.startswith(tuple(f"streamseg.{part}" for part in parts))]

pipe = ss.sources.samples([ss.Sample("a")]).random_flip()
assert "gaussian_blur" in dir(pipe) and "check" in dir(ss) and "kitti" in dir(ss.sources)
assert not loaded("_steps.blur", "_inspection", "interop._", "recipes._", "writers._", "sources._kitti")
with pytest.raises(AttributeError, match="no attribute 'kiti'"):
    ss.sources.kiti

assert not loaded("_decoders.room", "_decoders.nuscenes", "_decoders.labelme", "_decoders.runs")
if hasattr(os, "fork") and not (child := os.fork()):
    with pytest.raises(ValueError, match="taken by the decoder RoomDecoder"):
        type("Mine", (ss.Decoder,), {"stored_as": "room", "__module__": "mine"})
    os._exit(0)
assert not hasattr(os, "fork") or os.waitpid(child, 0)[1] == 0
assert ss.sources.shards(sys.argv[1])[0].decoder.inner.stored_as == "nuscenes"

if hasattr(os, "fork"):
    inside = threading.Event()

    class Slow:
        def find_spec(name, *rest):
            if name == "streamseg._kernels.convolution":
                inside.set()
                time.sleep(0.2)

    sys.meta_path.insert(0, Slow)
    threading.Thread(target=lambda: pipe.gaussian_blur).start()
    assert inside.wait(60)
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(pipe.gaussian_blur.__name__ != "gaussian_blur")
    assert os.waitpid(child, 0)[1] == 0

assert "random_erase(self,/" in "".join(pydoc.plain(pydoc.render_doc(ss.Pipe)).replace("|", "").split())
assert "semantic_kitti(" in pydoc.plain(pydoc.render_doc(ss.sources))
"""


def test_names_stored_kinds_and_forks_work_before_their_modules_are_imported():
    subprocess.run([sys.executable, "-c", PROGRAM, FIXTURES / "shards_v2/nuscenes_sample"], check=True)
