"""A pytest plugin that shares the tests between CI's two stages.

The second stage runs whatever the first has not seen pass, and may not skip it. So no test needs a mark, and none can
fall between them.
"""

from pathlib import Path

import pytest

EXCUSES = "needs a GPU", "needs a network namespace"
"""What no installation can give a machine."""


def pytest_addoption(parser):
    parser.addoption("--write-passed", type=Path, help="list the tests that pass in this file")
    parser.addoption("--all-but", type=Path, help=f"leave out the tests in this file; skip only with {EXCUSES}")


def pytest_configure(config):
    if listed := config.getoption("all_but"):
        config.pluginmanager.register(Rest(set(listed.read_text("utf-8").splitlines())))


def pytest_terminal_summary(terminalreporter, config):
    if path := config.getoption("write_passed"):
        stats = terminalreporter.stats
        passed, others = ({r.nodeid for k in kinds for r in stats.get(k, ())} for kinds in _OUTCOMES)
        path.write_text("".join(f"{name}\n" for name in sorted(passed - others)), "utf-8")


# One test can have several outcomes: for its setup, its subtests and its teardown.
_OUTCOMES = ("passed",), ("skipped", "failed", "error")


class Rest:
    def __init__(self, passed):
        self.passed = passed

    @pytest.hookimpl(trylast=True)  # after xdist has put each test's group into its id
    def pytest_collection_modifyitems(self, config, items):
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in self.passed])
        items[:] = [item for item in items if item.nodeid not in self.passed]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        return _without_skip((yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        return _without_skip((yield))


def _without_skip(report):
    if report.skipped:
        reason = vars(report).pop("wasxfail") if hasattr(report, "wasxfail") else report.longrepr[2]
        if not any(excuse in reason for excuse in EXCUSES):
            report.outcome, report.longrepr = "failed", f"the last stage must run every test ({reason})"
    return report
