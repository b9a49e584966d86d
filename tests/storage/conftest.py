import os

import pytest
import servers


@pytest.fixture(autouse=True)
def node_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMSEG_CACHE_DIR", str(tmp_path / "node"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "node"


@pytest.fixture
def web(tmp_path):
    pytest.importorskip("pycurl")
    (tmp_path / "web").mkdir()
    with servers.WebServer(tmp_path / "web") as server:
        yield server
