"""Profiles the process that it runs in, from the interpreter's start to however it ends."""

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import operator
import os
import sys
import time
from collections.abc import Callable

from .. import _core, _support
from . import exits
from .plan import VARIABLE, Plan
from .results import Results, notify
from .spool import Spool

if sys.platform != "win32":
    import resource

# multiprocessing's own servers, which run none of the program and outlive it.
_HELPERS = (
    "multiprocessing.resource_tracker import main",
    "multiprocessing.forkserver import main",
)


def _unshadow(imported_before: set[str]) -> None:
    """Forget the modules that we imported if the program has its own, such as `resource`."""
    first = sys.argv[0] if sys.argv else ""
    script = "" if first in ("", "-", "-c", "-m") else os.path.realpath(first)
    folder = script if os.path.isdir(script) else os.path.dirname(script)
    for name in set(sys.modules) - imported_before - set(sys.builtin_module_names):
        path = os.path.join(folder, top := name.partition(".")[0])
        is_theirs = os.path.isfile(f"{path}.py") or os.path.isfile(
            os.path.join(path, "__init__.py")
        )
        if is_theirs and top != "yappi_rs":
            del sys.modules[name]


def boot(imported_before: set[str]) -> None:
    _unshadow(imported_before)
    if VARIABLE not in os.environ:
        return
    plan = Plan.decode(os.environ[VARIABLE])
    if plan.spool:
        # The launcher's pid comes round again if the program replaces itself with another Python.
        is_first = Spool(plan.spool).claim() or plan.launcher == os.getpid()
    else:
        is_first = True
        del os.environ[VARIABLE], os.environ["PYTHONPATH"]
        if plan.python_path is not None:
            os.environ["PYTHONPATH"] = plan.python_path
    agent = Agent(plan)
    agent.install()
    command = " ".join(sys.orig_argv) if sys.argv[:1] == ["-c"] else ""
    if is_first or not any(helper in command for helper in _HELPERS):
        agent.begin(is_first, before_program=bool(sys.orig_argv))


def _children_so_far() -> object:
    """Something that changes once this process has had a child."""
    if not hasattr(os, "waitid"):
        return "subprocess" in sys.modules or "multiprocessing.process" in sys.modules
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
    return "running"


class Agent:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._results: Results | None = None
        self._watchdog: _core.Watchdog | None = None
        self._lease: _core.Lease | None = None
        self._children_at_start = _children_so_far()
        self._renew()

    def _renew(self) -> None:
        self._pid, self._has_complained = os.getpid(), False
        self._due = time.monotonic() + (self._plan.every or 0)
        # The watchdog takes `_saving`, so whoever waits for the watchdog must not hold it.
        self._saving, self._pausing = _thread.RLock(), _thread.RLock()

    def install(self) -> None:
        atexit.register(self._at_exit)  # Registered first, so run last.
        exits.intercept(self.finish, self._before_exec, self._is_active)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._before_fork,
                after_in_parent=self._after_fork_in_parent,
                after_in_child=self._after_fork_in_child,
            )

    def _is_active(self) -> bool:
        return self._results is not None and self._pid == os.getpid()

    def begin(self, is_first: bool, before_program: bool = False) -> None:
        plan = self._plan
        self._watch()
        _core.guard_sigterm()
        try:
            with self._saving:
                self._results = Results(plan, is_first, self._read)
        except OSError:  # The run is over, and this process has outlived it.
            self._abandon()
            return
        if plan.spool:  # A target need only match in one of the processes.
            _support.silenced.add("unused-target")
        if not self._lease:  # A forked child has its parent's.
            self._start(before_program)

    def _start(self, before_program: bool) -> None:
        plan = self._plan
        if not _core.session_id():
            _core.set_clock(plan.clock or "cpu")
            _core.set_backend(plan.greenlets)
        attribute = plan.recording["instance_label"]
        read = operator.attrgetter(attribute or "")
        label = attribute and (lambda instance: str(read(instance)))
        request = plan.recording | {"instance_label": label}
        self._lease = _core.Lease.for_command(request, before_program)

    def _read(self, take: bool) -> _core.Profile:
        return self._lease.read(take) if self._lease else _core.Profile.merge([])

    def _watch(self) -> None:
        every = self._plan.every
        schedule = (max(self._due - time.monotonic(), 0), every) if every else None
        self._watchdog = _core.Watchdog(schedule, self._tick, self._save_finally)

    def _unwatch(self) -> None:
        watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            watchdog.stop()

    def _abandon(self) -> None:
        self._results = None
        self._unwatch()
        _support.silenced.add("unused-target")
        lease, self._lease = self._lease, None
        if lease:
            lease.close()
        _core.release_sigterm()

    def _tick(self) -> None:
        with self._saving:
            self._due = time.monotonic() + (self._plan.every or 0)
            try:
                if self._results:
                    self._results.checkpoint()
            except (OSError, _core.YappiError) as error:
                if not self._has_complained:
                    self._has_complained = True
                    notify(f"could not save a window, and will keep trying: {error}")

    def _save_finally(self) -> None:
        with self._saving:
            results, self._results = self._results, None
            if results:
                if self._lease:
                    self._lease.stop()
                try:
                    results.finish(_children_so_far() != self._children_at_start)
                except OSError:  # Nowhere is left to write to.
                    pass

    def finish(self) -> None:
        if self._pid != os.getpid():  # Forked by C code, behind Python's back.
            return
        with self._pausing:
            self._unwatch()
            self._save_finally()
            _core.release_sigterm()

    def _at_exit(self) -> None:
        if self._is_active() and not self._plan.output:
            try:
                sys.stdout.flush()  # The summary goes after the program's own output.
            except (AttributeError, OSError, ValueError):
                pass
        self.finish()

    def _before_exec(self) -> Callable[[], None]:
        """Save without stopping, because the exec may fail."""
        results = self._results
        if not (results and self._is_active()):
            return lambda: None
        self._tick()
        try:
            results.mark("running", "saved")
        except OSError:
            return lambda: None
        return lambda: results.mark("saved", "running")

    # The watchdog is stopped across a fork, so that Python sees no extra thread to warn about.
    # SIGTERM is held back meanwhile, because a pool may terminate a worker at once.

    def _before_fork(self) -> None:
        self._pausing.acquire()
        self._mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGTERM])
        self._unwatch()

    def _after_fork_in_parent(self) -> None:
        try:
            if self._is_active():
                self._watch()
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, self._mask)
            self._pausing.release()

    def _after_fork_in_child(self) -> None:
        self._renew()
        self._results = None
        caller = sys._getframe().f_back
        is_about_to_exec = caller and caller.f_globals.get("__name__") == "subprocess"
        try:
            if self._plan.spool and not is_about_to_exec:
                self.begin(is_first=False)
            else:
                self._abandon()
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, self._mask)
