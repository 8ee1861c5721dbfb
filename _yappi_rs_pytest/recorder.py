"""Records each test under its node id, and reports on the slowest."""

from __future__ import annotations

import os
import shlex
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from yappi_rs import Profile, _core, _recording
from yappi_rs._output import one_line

SLOWEST_TESTS = 5
FINDINGS_EACH = 2
_CHILDREN_MISSING = (
    "some tests started other processes, which were not profiled; "
    "`yrs run --children -m pytest` includes them"
)


class Recorder:
    def __init__(self, config: pytest.Config, output: str) -> None:
        self.config, self.name = config, output
        # Tests may change the working directory.
        self.path = output and str(config.invocation_params.dir / output)
        if output.endswith(".py") or os.path.isdir(self.path):
            raise pytest.UsageError(f"--yrs={output}: give the name of a file to save, like a.prof")
        if output and not os.access(os.path.dirname(self.path), os.W_OK):
            raise pytest.UsageError(f"--yrs={output}: its directory is missing or not writable")
        self.subscription: _core.Subscription | None = None
        self.parts: list[_core.Profile] = []
        self.notes: list[str] = []
        self.profile = Profile()
        self.pid = os.getpid()
        self.from_child: bytes | None = None

    def pytest_sessionstart(self) -> None:
        is_worker = hasattr(self.config, "workeroutput")
        if self.path and not is_worker and not self.config.option.collectonly:
            _core.set_aside(self.path)

    def work_of(self, item: pytest.Item) -> _core.Profile:
        assert self.subscription
        file = item.path if hasattr(item, "path") else item.fspath  # The second is pytest 6's.
        return self.subscription.read(True).of_test(item.nodeid, str(file))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.subscription = self.subscription or _core.Subscription(_recording.request())
        self.subscription.read(True)
        self.from_child, children = None, _core.children_so_far()
        yield
        work = self.work_of(item)
        if self.from_child:
            work = _core.Profile.from_bytes(self.from_child)
        elif _core.children_so_far() != children:
            work = work.with_gap(_CHILDREN_MISSING)
        self.parts.append(work)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> Generator[None, Any, None]:
        """pytest-forked runs a test in a child, which sends back its reports and nothing else."""
        outcome = yield
        if self.subscription and call.when == "teardown" and os.getpid() != self.pid:
            outcome.get_result().yappi_rs = self.work_of(item).to_bytes()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        self.from_child = vars(report).pop("yappi_rs", self.from_child)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Under xdist, each worker hands its profile over as it ends."""
        if data := getattr(node, "workeroutput", {}).pop("yappi_rs", None):
            self.parts.append(_core.Profile.from_bytes(data))
        elif not hasattr(node, "workeroutput"):
            self.notes.append(f"worker {node.gateway.id} died, so its tests are missing")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.subscription:
            self.subscription.stop()
            self.subscription.close()
        merged = _core.Profile.merge(self.parts)
        self.profile, self.parts, self.subscription = Profile(merged), [], None
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["yappi_rs"] = merged.to_bytes()
        elif self.path and self.profile.tags:
            for note in self.notes:
                merged = merged.with_gap(note)
            try:
                if _core.format_of(self.path):
                    merged.export(self.path, None, "wall", False)
                else:
                    merged.save(self.path)
            except (OSError, _core.YappiError) as error:
                self.notes.append(f"the profile was not saved: {error}")
                self.name = ""
                session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_sep("=", "slowest tests, by yappi_rs")
        for line in self.summary():
            terminalreporter.write_line(one_line(line))

    def summary(self) -> Iterator[str]:
        slowest = self.profile.tag_stats()[:SLOWEST_TESTS]
        for test in slowest:
            yield f"{test.elapsed:7.2f} s  {test.tag}"
            for finding in self.profile.findings(tag=test.tag)[:FINDINGS_EACH]:
                yield f"{'':11}{finding.text}"
        yield from (f"note: {it}" for it in [*self.profile.gaps, *self.notes])
        if not slowest:
            yield "no test was recorded, so nothing was saved"
        elif self.name and not _core.format_of(self.name):
            yield f"$ {shlex.join(['yrs', 'show', self.name, '--tag', str(slowest[0].tag)])}"
