"""What Python itself costs on the ADE20K recipe: the time to the first batch, and the time under the GIL."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import streamseg

START = """
import sys, time, torch
start = time.perf_counter()
import streamseg as ss
train = ss.recipes.ade20k_train(ss.sources.ade20k(sys.argv[1], "validation").shuffle().repeat()).batch(4, stride=32)
batches = iter(train.loader(workers=0))
next(batches)
print(time.perf_counter() - start, flush=True)
"""


def first_batch(root, rounds):
    """Seconds after importing torch: with no compiled kernel, and the median of `rounds` later runs."""
    compileall.compile_dir(Path(streamseg.__file__).parent, quiet=1)  # as pip does when it installs
    with tempfile.TemporaryDirectory() as kernels:
        command, variables = [sys.executable, "-c", START, str(root)], os.environ | {"NUMBA_CACHE_DIR": kernels}
        variables.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)  # it could lead to kernels from before
        first, *later = (float(subprocess.check_output(command, env=variables)) for _ in range(1 + rounds))
    return first, statistics.median(later)


def gil_share(root, seconds=20):
    """Of py-spy's looks at the loading thread, the share in which it holds the GIL."""
    command = [sys.executable, "-c", START + "for batch in batches: pass", str(root)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process, tempfile.TemporaryDirectory() as folder:
        process.stdout.readline()
        spy = [Path(sys.executable).with_name("py-spy"), "record", f"--pid={process.pid}", f"--duration={seconds // 2}"]
        spy += ["--rate=200", "--format=raw", "--nonblocking", f"--output={folder}/looks"]
        counts = []
        try:
            for option in ("--gil", "--idle"):
                subprocess.run([*spy, option], check=True, capture_output=True)
                counts.append(sum(int(line.split()[-1]) for line in Path(folder, "looks").read_text().splitlines()))
        finally:
            process.kill()
    return counts[0] / counts[1]
