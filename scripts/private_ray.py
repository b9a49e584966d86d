"""A Ray cluster for tests and benchmarks that can reach nothing outside itself: private_ray.py PROGRAM [ARGUMENTS]

Left alone, Ray listens on every address, and asks the clouds' metadata addresses even with usage reports off. So the
program runs in a network namespace that has only loopback, with a home whose bootstrap file stops those questions.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

_BOOTSTRAP = "ray_bootstrap_config.yaml"
_SET_FLAGS, _UP = 0x8914, 0x1


def namespace() -> list[str] | None:
    """The command that gives another its own network, if this machine allows one."""
    for command in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        if shutil.which("unshare") and subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    return None


def start(cpus: int, **options) -> None:
    """For the program to call."""
    import ray

    if [name for _, name in socket.if_nameindex()] != ["lo"] or not (Path.home() / _BOOTSTRAP).exists():
        raise SystemExit(f"run this as: python scripts/private_ray.py {sys.argv[0]} ...")
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    own = {"_node_ip_address": "127.0.0.1", "_temp_dir": str(Path.home()), "object_store_memory": 500 << 20}
    ray.init("local", num_cpus=cpus, num_gpus=0, include_dashboard=False, **own, **options)


def main() -> int:
    if (command := namespace()) is None:
        raise SystemExit("this machine allows no network namespace, so Ray is not started")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # short, since it holds sockets
        Path(home, _BOOTSTRAP).write_text("{}")
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        own = {
            "HOME": home,
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(Path(__file__).resolve().parent), os.getenv("PYTHONPATH")])
            ),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_AUTO_CONNECT": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, it makes loopback the node's address
            "GLOO_SOCKET_IFNAME": "lo",
        }
        return subprocess.run([*command, sys.executable, *sys.argv[1:]], env=inherited | own).returncode


if __name__ == "__main__":
    sys.exit(main())
