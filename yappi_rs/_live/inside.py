"""What another process is made to run. It is fixed, and reads nothing from the client.

It may run at any point of the program, and long after the client has given up. So it raises
nothing, and leaves the work to a thread, which does none unless the client is still there.
"""

import _thread
import os
import sys

# Only gdb can hand one over.
SUFFIX: str = globals().get("SUFFIX", "")
# The last report, if all went well, is this and the id of the thread that sends it.
LISTENING = "listening, says "


def address(pid: int) -> str:
    return f"\0yappi_rs.inject.{pid}"


def _report(text: str) -> None:
    """Raises if no client is waiting."""
    import _socket

    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM | _socket.SOCK_NONBLOCK)
    try:
        socket.sendto(text.encode(errors="replace")[:1000], address(os.getpid()) + SUFFIX)
    finally:
        socket.close()


def _listen() -> str:
    try:
        from yappi_rs._listening import switch
    except ImportError as error:
        return f"cannot import yappi_rs ({error}); install this release for {sys.executable}"
    if switch("for a while"):
        return f"{LISTENING}{_thread.get_native_id()}"
    return "refuses to be profiled from outside: YAPPI_RS_NO_LISTEN, --no-listen or listen(False)"


def _answer() -> None:
    try:
        _report("heard")
        _report(_listen())
    except BaseException:
        pass


def _start_thread() -> None:
    # gevent's stand-in would start a greenlet, which an idle hub might never run.
    monkey = sys.modules.get("gevent.monkey")
    name = "start_new_thread"
    (monkey.get_original("_thread", name) if monkey else getattr(_thread, name))(_answer, ())


if not globals().get("__spec__"):  # It is being run, and not imported.
    try:
        _start_thread()
    except Exception:
        pass
