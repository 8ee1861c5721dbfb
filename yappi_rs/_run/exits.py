"""Gets a word in before each way that a process can end without running `atexit`.

The hook hides this file's frames, but not the signal handlers that run inside them.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys
from collections.abc import Callable
from typing import Any

from .. import _core


class _Intercepted:
    """Stands in for a builtin function. Unlike a Python function, it does not become a method."""

    def __init__(self, original: Any, replacement: Callable[..., Any]) -> None:
        self.__wrapped__, self._replacement = original, replacement
        for name in "__name__", "__qualname__", "__module__", "__doc__":
            setattr(self, name, getattr(original, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._replacement(self.__wrapped__, *args, **kwargs)
        except BaseException as error:
            error.__traceback__ = None  # As if the builtin had raised it.
            raise

    def __reduce__(self) -> str:
        return str(self.__wrapped__.__name__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _is_blocked(number: int) -> bool:
    return os.name == "posix" and number in _signal.pthread_sigmask(_signal.SIG_BLOCK, [])


def intercept(
    finish: Callable[[], None],
    before_exec: Callable[[], Callable[[], None]],
    is_active: Callable[[], bool],
) -> None:
    """`before_exec` gives what to call if the exec fails."""

    def exit(original: Any, status: int) -> None:
        try:
            if isinstance(status, int):
                finish()
        finally:
            original(status)

    def execute(original: Any, *args: Any, **kwargs: Any) -> None:
        carry_on = before_exec()
        try:
            original(*args, **kwargs)
        finally:
            carry_on()

    def set_handler(original: Any, number: int, handler: object) -> object:
        # Servers put the default back, and then raise the signal again.
        previous = original(number, handler)
        if is_active():
            _core.guard_sigterm()
        return previous

    def send(original: Any, *args: Any) -> None:
        # A process that terminates itself must not run on while the profile is saved.
        *target, number = args or (None,)
        is_fatal = number == _signal.SIGTERM and _signal.getsignal(number) == _signal.SIG_DFL
        if is_fatal and target in ([], [os.getpid()]) and not _is_blocked(number):
            finish()
        original(*args)

    system = sys.modules[os.name]
    table: list[tuple[list[Any], str, Callable[..., Any]]] = [
        ([os, system], "_exit", exit),
        ([os, system], "execv", execute),
        ([os, system], "execve", execute),
        ([os, system], "kill", send),
        ([_signal, sys.modules.get("signal")], "raise_signal", send),
        ([_signal], "signal", set_handler),
    ]
    for modules, name, replacement in table:
        stand_in = _Intercepted(getattr(modules[0], name), replacement)
        if stand_in.__wrapped__ in os.supports_fd:
            os.supports_fd.add(stand_in)
        for module in filter(None, modules):
            setattr(module, name, stand_in)
