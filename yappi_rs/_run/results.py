"""Where a process's profile goes."""

import io
import os
import sys
import time
from collections.abc import Callable

from .. import _core
from .._output import one_line, style_of
from .._profile import Profile, question
from .plan import Plan
from .spool import Spool


def _write(descriptor: int, text: str) -> None:
    """The program may have replaced or closed `sys.stdout`, and the reader may have gone."""
    data = text.encode(getattr(sys.__stdout__, "encoding", None) or "utf-8", "backslashreplace")
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        pass


def notify(message: str) -> None:
    _write(2, f"yrs: {one_line(message)}\n")


class Results:
    def __init__(self, plan: Plan, is_first: bool, read: Callable[[bool], _core.Profile]) -> None:
        self._plan, self._is_first, self._read = plan, is_first, read
        self._name = f"{os.getpid()}-{time.time_ns():x}"
        self._spool = Spool(plan.spool) if plan.spool else None
        self._windows = 0
        # A window that could not be written, which goes into the next.
        self._unwritten: list[_core.Profile] = []
        if self._spool:
            self._spool.announce(self._name, " ".join(sys.orig_argv))

    def mark(self, old: str, new: str) -> None:
        if self._spool:
            self._spool.move(self._name, old, new)

    def checkpoint(self) -> None:
        """Put everything so far on disk."""
        plan = self._plan
        if plan.output and plan.to_directory:
            self._unwritten = [_core.Profile.merge([*self._unwritten, self._read(True)])]
            self._windows += 1
            name = f"{self._name}-{self._windows:06}.prof"
            self._unwritten[0].save(os.path.join(plan.output, name))
            self._unwritten = []
            return
        if self._spool:
            self._read(False).save(self._spool.profile_path(self._name))
        if self._is_first and plan.output:
            self._save(self._whole(), plan.output)

    def _whole(self) -> _core.Profile:
        if self._spool and (paths := self._spool.profiles()):
            return _core.Profile.load(list(paths))[0]
        return _core.Profile.merge([*self._unwritten, self._read(False)])

    def _save(self, profile: _core.Profile, path: str) -> None:
        if self._plan.format:
            profile.export(path, self._plan.format, "wall")
        else:
            profile.save(path)

    def finish(self, had_children: bool) -> None:
        """Save for the last time. The first process also reports on the run."""
        if self._is_first and self._spool:
            self._spool.wait_for_others()
        try:
            self.checkpoint()
            self.mark("running", "saved")
        except (OSError, _core.YappiError) as error:
            self._rescue(error)
        if not self._is_first:
            return
        if not self._plan.output:
            self.print()
        if self._spool:
            for line in self._spool.report():
                notify(line)
            self._spool.remove()
        elif had_children:
            notify("child processes were not profiled; add --children to include them")

    def _rescue(self, error: Exception) -> None:
        if self._is_first:
            import tempfile

            notify(f"could not save the profile: {error}")
            descriptor, path = tempfile.mkstemp(".prof", "yrs-")
            os.close(descriptor)
            self._whole().save(path)
            notify(f"saved it as {path} instead")
            self.mark("running", "saved")
        elif self._spool:
            self._spool.fail(self._name, str(error))

    def print(self) -> None:
        if self._plan.like_yappi:
            profile, out = Profile(self._whole()), io.StringIO()
            profile.func_stats().print_all(out)
            profile.thread_stats().print_all(out)
            _write(1, out.getvalue())
        else:
            asked = question("summary", sort="cpu_tsub" if self._plan.clock == "cpu" else None)
            _write(1, "\n" + self._whole().answer(asked, style_of(1)))
