"""Servers on loopback: SeaweedFS as S3, and a web server that can be made to misbehave."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

ACCESS_KEY, SECRET_KEY = "madeupaccesskey", "made/up+secret"
_SERVICES = ("master", "volume", "filer", "s3")


def find_weed():
    """SeaweedFS's program: on PATH, or where scripts/install-seaweedfs puts it in this environment."""
    return shutil.which("weed") or shutil.which("weed", path=Path(sys.prefix, "seaweedfs", "bin"))


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def s3_variables(port):
    """With these, no S3 client looks anywhere else for a server or for credentials."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


class S3Server:
    """It has one bucket, `data`, whose files outlive a restart."""

    def __init__(self, folder):
        self._folder, self.process = Path(folder), None
        names = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port = self._ports["s3.port"]
        login = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        user = {"name": "tests", "credentials": [login], "actions": ["Admin", "Read", "Write", "List"]}
        (self._folder / "users.json").write_text(json.dumps({"identities": [user]}))

    def __enter__(self):
        import s3fs

        self.files = s3fs.S3FileSystem(
            key=ACCESS_KEY,
            secret=SECRET_KEY,
            endpoint_url=f"http://127.0.0.1:{self.port}",
            use_listings_cache=False,
            config_kwargs={"retries": {"max_attempts": 0}},
        )
        self.files.retries = 1
        try:
            self.start()
            self._until(lambda: self.files.exists("data") or self.files.mkdir("data"))
            self._until(lambda: self.files.pipe_file("data/ready", b"yes" * 2000))
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        options = self._ports | {
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "master.raftHashicorp": "true",  # with these three, it answers within seconds of a restart
            "master.electionTimeout": "500ms",
            "master.heartbeatInterval": "100ms",
            "volume.max": 32,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": self._folder / "filer.socket",
            "s3.localSocket": self._folder / "s3.socket",
            "s3.config": self._folder / "users.json",
            "s3.port.iceberg": 0,
        }
        command = [find_weed(), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        variables = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # each further volume of a bucket takes seconds
        with open(self._folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._folder, env=variables)

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
        for service in _SERVICES:  # it would remove these itself if it were asked to stop
            Path(f"/tmp/seaweedfs-{service}-grpc-{self._ports[f'{service}.port.grpc']}.sock").unlink(missing_ok=True)

    def wait(self):
        self._until(lambda: self.files.cat_file("data/ready"))

    def _until(self, attempt):
        deadline = time.monotonic() + 90
        while True:
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
                return attempt()
            except Exception as error:
                if time.monotonic() > deadline or self.process.poll() is not None:
                    raise RuntimeError((self._folder / "log").read_text()[-3000:]) from error
                time.sleep(0.1)

    def upload(self, local, name):
        """A file or a folder. Files go one at a time, since SeaweedFS 4.18 fails some writes that overlap."""
        for file in filter(Path.is_file, [Path(local), *Path(local).rglob("*")]):
            self._until(partial(self.files.put_file, str(file), Path("data", name, file.relative_to(local)).as_posix()))
        return f"s3://data/{name}"


class WebServer(ThreadingHTTPServer):
    """Serves `folder`.

    Attributes:
        requests: (method, path with its query, the Authorization header, bytes sent) for each.
        faults: For the next GETs, in turn: a status, "cut" to stop halfway through the body, or "moved" for a redirect.
        on_get: Called before each GET is answered.
        rewrite: Gets the request and its (status, headers, body), and may return others to be sent in their place.
    """

    request_queue_size = 256

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.socket = self.socket if tls is None else tls.wrap_socket(self.socket, server_side=True)
        self.folder, self.url = Path(folder), f"{'http' if tls is None else 'https'}://127.0.0.1:{self.server_port}"
        self.requests, self.faults, self.takes_ranges, self.on_get = [], [], True, lambda: None
        self.rewrite = lambda request, *answer: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients may hang up."""

    def bytes_sent(self):
        return sum(request[3] for request in self.requests)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self._answer(None)

    def do_GET(self):
        self.server.on_get()
        self._answer(self.server.faults.pop(0) if self.server.faults else None)

    def _answer(self, fault):
        file = self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        status, body, headers = fault if isinstance(fault, int) else 404, b"", {}
        if file.is_file() and not isinstance(fault, int):
            status, body, headers = 200, file.read_bytes(), {"ETag": f'"{file.stat().st_mtime_ns}"'}
            if self.server.takes_ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
                last = min(int(span[2]), len(body) - 1)
                status, headers["Content-Range"] = 206, f"bytes {span[1]}-{last}/{len(body)}"
                body = body[int(span[1]) : int(span[2]) + 1]
        if fault == "moved":
            status, body, headers = 307, b"elsewhere", {"Location": self.path}
        status, headers, body = self.server.rewrite(self, status, headers, body) or (status, headers, body)
        sent = b"" if self.command == "HEAD" else body[: len(body) // 2] if fault == "cut" else body
        self.server.requests.append((self.command, self.path, self.headers["Authorization"], len(sent)))
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(sent)
        self.close_connection = fault == "cut" or "Content-Length" in headers
