"""Hands an interpreter that is starting over to the core's agent."""

import atexit
import operator
import os
import sys
from typing import Any

from .. import _background, _core
from .._listening import switch


def _unshadow(imported_before: set[str]) -> None:
    """Forget the modules that we imported if the program has its own, such as `types`."""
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


def _missing_module() -> str | None:
    """The top-level name in `python -m NAME`, if Python is about to find no such module."""
    if sys.argv[:1] != ["-m"]:
        return None
    from importlib.util import find_spec  # Python is about to import this in any case.

    word = sys.orig_argv[-len(sys.argv)]
    name = (word.partition("m")[2] if word.startswith("-") else word).partition(".")[0]
    path = sys.path[:]
    sys.path[:0] = [] if sys.flags.safe_path else [""]
    try:
        return name if name and not find_spec(name) else None
    finally:
        sys.path[:] = path


def start(plan: dict[str, Any], arrival: str, imported_before: set[str]) -> None:
    if arrival == "launch":
        for flag in plan["flags"]:
            _core.set_flag(sys.flags, list(sys.flags.__match_args__).index(flag))
        sys.orig_argv = plan["command_line"] or sys.orig_argv
        # A run that never begins must not replace an earlier profile.
        if name := _missing_module():
            os.write(2, os.fsencode(f"yrs: No module named {name!r}\n"))
            os._exit(1)
    if not _core.session_id():
        _core.set_clock(plan["clock"] or "cpu")
        _core.set_backend(plan["greenlets"])
    attribute = plan["recording"]["instance_label"]
    read = operator.attrgetter(attribute or "")
    label = attribute and (lambda instance: str(read(instance)))
    request = plan["recording"] | {"instance_label": label}

    # The agent changes the hash of this one.
    takes_descriptor = os.execve in os.supports_fd
    os.supports_fd.discard(os.execve)
    _core.start_agent(plan, request, arrival, sys.orig_argv)
    if takes_descriptor:
        os.supports_fd.add(os.execve)
    atexit.register(_core.at_exit)  # Registered first, so run last.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_core.after_fork_in_child)
    if request["budget"] or os.name == "nt":  # There a helper stops a process that is terminated.
        _background.prepare()
    if not plan["listens"]:
        switch("never")
    else:  # A child that nobody asked about may need to stay one thread.
        switch("with forks" if plan["children"] or plan["paused"] else "without forks")
    _unshadow(imported_before)
