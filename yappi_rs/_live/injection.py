"""Makes a process run `inside.py`, and waits for its word."""

import os
import socket
import struct
import sys
import time

from .. import _core
from . import debugger, inside

# How long to wait for a busy main thread, a nudged one, the GIL, and the import.
_FOR_BUSY, _FOR_NUDGED, _FOR_GIL, _FOR_IMPORT = 0.1, 1.0, 5.0, 20.0
# Some ten seconds.
_TURN_GLANCES = 150
_CREDENTIALS = struct.Struct("3i")


class _Injection:
    def __init__(self, target: "_core.Target", reports: socket.socket, suffix: str) -> None:
        self._target, self._reports, self._suffix = target, reports, suffix

    def _refusal(self, reason: str) -> _core.YappiError:
        return _core.YappiError(f"process {self._target.pid} {reason}")

    def _report(self, seconds: float) -> str | None:
        """Anyone can send to the socket, so the kernel is asked who did."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._reports.settimeout(min(left, _FOR_BUSY))
            try:
                text, extras, *_ = self._reports.recvmsg(1024, socket.CMSG_SPACE(_CREDENTIALS.size))
            except TimeoutError:
                self._target.check_alive()
                continue
            if extras and _CREDENTIALS.unpack(extras[0][2])[0] == self._target.pid:
                return text.decode(errors="replace")
        return None

    def _ask_interpreter(self) -> bool:
        """Says whether it has heard. Only the main thread looks for such requests."""
        if sys.version_info >= (3, 14):
            try:
                sys.remote_exec(self._target.pid, inside.__file__)
            except (OSError, RuntimeError) as error:
                if "not enabled" in str(error):
                    remedy = "start it with `yrs run --paused`"
                    raise self._refusal(f"has turned remote debugging off; {remedy}") from None
                return False
            if self._report(_FOR_BUSY):
                return True
            patience = _FOR_NUDGED if self._target.nudge() else _FOR_BUSY
            if self._report(patience + (0 if debugger.find() else _FOR_GIL)):
                return True
            self._target.withdraw(inside.__file__)
        return False

    def _ask_through_gdb(self) -> None:
        if not (gdb := debugger.find()):
            raise self._refusal(
                "was not started by `yrs run`, so attaching to it takes gdb on x86-64; "
                "install gdb, or start it with `yrs run --paused`"
            )
        with open(inside.__file__, encoding="utf-8") as file:
            code = f"compile({file.read()!a}, {inside.__file__!a}, 'exec')"
        debugger.run(gdb, self._target, f"exec({code}, {{'SUFFIX': {self._suffix!a}}})")
        if not self._report(_FOR_GIL):
            raise self._refusal(self._target.why_not_started())

    def run(self) -> None:
        if self._suffix or not self._ask_interpreter():
            self._ask_through_gdb()
        while (report := self._report(_FOR_IMPORT)) == "heard":
            pass
        if not report or not report.startswith(inside.LISTENING):
            raise self._refusal(report or "did not finish importing yappi_rs; try `yrs dump`")
        self._wait_for_end(thread=report.removeprefix(inside.LISTENING))

    def _wait_for_end(self, thread: str) -> None:
        """The thread that did the import would else be recorded as one of the program's."""
        path, deadline = f"/proc/{self._target.pid}/task/{thread}", time.monotonic() + _FOR_GIL
        while os.path.exists(path) and time.monotonic() < deadline:
            time.sleep(0.001)


def _take_turn(target: "_core.Target", reports: socket.socket) -> str | None:
    """Binds the socket, and gives the suffix of its name. None if another client has got in.

    Whoever has the plain name is on the way in, and a process can have only one debugger. But
    anyone can take a name, so the wait for it is short.
    """
    for _ in range(_TURN_GLANCES):
        try:
            reports.bind(inside.address(target.pid))
            return ""
        except OSError:
            if target.is_listening(False):  # It waits a moment.
                return None
    reports.bind(inside.address(target.pid) + (suffix := f".{os.urandom(8).hex()}"))
    return suffix


def inject(target: "_core.Target") -> None:
    """Returns once the process listens."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as reports:
        reports.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
        if (suffix := _take_turn(target, reports)) is None:
            return
        target.check_python()
        if not target.is_listening(True):
            _Injection(target, reports, suffix).run()
