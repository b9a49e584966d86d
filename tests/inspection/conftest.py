import json
from types import SimpleNamespace

import pytest

import streamseg as ss
from streamseg._cli.main import main


@pytest.fixture
def check(capsys):
    """A strict check of a path, with the pipes that its printed lines make."""

    def run(path, *arguments):
        status = main(["check", str(path), "--json", "--strict", "--workers=0", *map(str, arguments)])
        sets = json.loads(capsys.readouterr().out or '{"sets": []}')["sets"]
        found = [finding for one in sets for finding in one["findings"]]
        return SimpleNamespace(
            status=status,
            sets=sets,
            sizes=[(one["source"], one["split"], one["statistics"]["decoded"]) for one in sets],
            kinds=[finding["kind"] for finding in found],
            unread={f["path"].removeprefix(f"{path}/"): f["problem"] for f in found if f["kind"] == "unread"},
            pipe=lambda at=0: eval(sets[at]["code"], {"ss": ss}),
        )

    return run
