"""Has gdb borrow one of a process's threads, for as long as it takes to start another."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile

from .. import _core

# Only while the main thread is borrowed can Python not begin to finalize, so that is tried first.
_TRIES_OF_MAIN, _TRIES_OF_ANY = 2, 4
_PATIENCE = 30
_SENT_TO_THREAD = -6  # SI_TKILL

# A futex with a bit set is a semaphore's or a condition's. The C library's own locks have none.
# A handler that runs on the borrowed thread would have made its waiting call fail with EINTR.
# A signal for the whole process goes to whichever thread gdb lets go first. It would have gone to
# the main thread, which alone runs Python's handlers, so that one's call is made to fail too.
_SCRIPT = """\
set confirm off
set auto-load off
set print thread-events off
set unwindonsignal on
attach {pid}
set language c
handle all nostop noprint pass
handle SIGINT nostop noprint pass
set $chosen = 0
define yrs_if_waiting
  if $chosen == 0 && ({is_waiting} || ($orig_rax == 202 && ($rsi & 127) == 9))
    set $chosen = $_thread
  end
end
define yrs_if_outside
  if $chosen == 0 && $orig_rax < 0 && {is_outside}
    set $chosen = $_thread
  end
end
define yrs_interrupt
  if $arg0 && $orig_rax >= 0 && $rax >= -516 && $rax <= -512
    set $rax = -4
  end
end
thread 1
yrs_if_waiting
yrs_if_outside
if $may_borrow_any
  thread apply all -q yrs_if_waiting
  thread apply all -ascending -q yrs_if_outside
end
if $chosen == 0
  echo yrs:busy\\n
else
  thread $chosen
  set $was_handled = 0
  set $was_diverted = 0
  catch signal
  condition $bpnum {note_signal}
  catch signal SIGINT
  condition $bpnum {note_signal}
  set $errno = ((int *(*)(void)) {errno_location})()
  set $errno_before = *$errno
{strings}
  set $library = ((void *(*)(char *, int)) {dlopen})($path, 2)
  if $library == 0
    echo yrs:unloadable\\n
  else
    set $inject = ((void *(*)(void *, char *)) {dlsym})($library, $name)
    printf "yrs:started %d\\n", ((int (*)(char *)) $inject)($code)
  end
  set *$errno = $errno_before
  yrs_interrupt $was_handled
  thread 1
  yrs_interrupt $was_diverted
end
detach
"""


def find() -> str | None:
    """gdb's path, if it is installed and the script suits this processor."""
    return shutil.which("gdb") if os.uname().machine == "x86_64" else None


def _string(variable: str, text: bytes, malloc: int) -> str:
    """Commands that put a C string in the process. gdb's own way needs its C library's file."""
    quoted, size = "".join(f"\\{byte:03o}" for byte in text), len(text) + 1
    return (
        f"set ${variable} = ((char *(*)(long)) {malloc})({size})\n"
        f'set {{char[{size}]}} ${variable} = "{quoted}"'
    )


def _signal_note(pid: int) -> str:
    """A condition that notes a signal with a handler, and never holds."""
    with open(f"/proc/{pid}/status", "rb") as file:
        status = file.read()
    handled, blocked = (
        int(status.partition(field)[2].split()[0], 16) for field in (b"\nSigCgt:", b"\nSigBlk:")
    )
    # These end gdb's own calls.
    handled &= ~(1 << signal.SIGSEGV - 1 | 1 << signal.SIGTRAP - 1)
    is_among = "({:#x} >> ($_siginfo.si_signo - 1) & 1)".format
    is_diverted = f"$_thread != 1 && $_siginfo.si_code != {_SENT_TO_THREAD}"
    return (
        f"(($was_handled |= $_thread == $chosen && {is_among(handled)})"
        f" | ($was_diverted |= {is_diverted} && {is_among(handled & ~blocked)})) && 0"
    )


def _drive(gdb: str, script: str) -> str:
    """Gives what it printed.

    It must never be killed, nor lose its files, while it has borrowed a thread. So it is kept from
    the terminal's signals, and goes on if this process ends.
    """
    with tempfile.TemporaryFile() as commands, tempfile.TemporaryFile() as output:
        commands.write(script.encode())
        commands.flush()
        options = "--nx", "--batch", "--readnever", "-iex", "set debuginfod enabled off"
        child = subprocess.Popen(
            [gdb, *options, "-x", f"/proc/self/fd/{commands.fileno()}"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[commands.fileno()],
            start_new_session=True,
        )
        try:
            child.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            return f"it is still at work, as process {child.pid}"
        output.seek(0)
        return output.read().decode(errors="replace")


def run(gdb: str, target: "_core.Target", code: str) -> None:
    """Starts a thread in the process, which runs the code once it has the GIL."""
    calls, libraries = target.borrowing_rules()
    functions = ["__errno_location", "dlopen", "dlsym", "malloc"]
    errno_location, dlopen, dlsym, malloc = target.c_functions(functions)
    strings = {
        "path": os.fsencode(_core.__file__),
        "name": b"yappi_rs_inject",
        "code": code.encode(),
    }
    script = _SCRIPT.format(
        errno_location=errno_location,
        dlopen=dlopen,
        dlsym=dlsym,
        pid=target.pid,
        is_waiting=" || ".join(f"$orig_rax == {number}" for number in calls),
        is_outside=" && ".join(f"((long) $pc < {a} || (long) $pc >= {b})" for a, b in libraries),
        note_signal=_signal_note(target.pid),
        strings="\n".join(_string(*it, malloc) for it in strings.items()),
    )
    for may_borrow_any in [0] * _TRIES_OF_MAIN + [1] * _TRIES_OF_ANY:
        target.check_python()
        said = _drive(gdb, f"set $may_borrow_any = {may_borrow_any}\n{script}")
        # A signal that comes as gdb arrives or leaves can be diverted unseen.
        with contextlib.suppress(_core.YappiError):
            target.nudge()
        if "yrs:busy" not in said:
            break
    if "yrs:started 0" in said:
        return
    target.check_alive()
    target.check_python()  # Another debugger may have come first.
    lines = [it for it in said.splitlines() if it.strip() and not it.startswith("[Inferior")]
    lines = lines or ["it said nothing"]
    reasons = {
        "yrs:busy": "is always inside the C library; try again",
        "yrs:unloadable": f"cannot load {_core.__file__}; use a yrs whose files it may read",
        "yrs:started 1": "cannot start a thread; raise its limit on processes or memory",
        "yrs:started 2": "has no interpreter running: it is starting or ending",
        "ptrace:": "may not be debugged; run this as root, or start it with `yrs run --paused`",
    }
    other = f"could not be reached with gdb ({lines[-1]}); start it with `yrs run --paused`"
    reason = next((text for sign, text in reasons.items() if sign in said), other)
    raise _core.YappiError(f"process {target.pid} {reason}")
