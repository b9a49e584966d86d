"""The share of the ADE20K recipe's time that is spent under the GIL."""

import subprocess
import sys
import tempfile
from pathlib import Path

import first_batch


def gil_share(data, seconds=20):
    """Of py-spy's looks at the loading thread, the share in which it holds the GIL."""
    command = [sys.executable, "-c", first_batch.program("ade20k") + "for batch in batches: pass", str(data)]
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
