"""Starting, stopping and configuring the profiler."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ContextDecorator
from typing import Any

from .. import _background, _core, _recording
from .constants import BACKEND_TYPES, GREENLET


def start(
    builtins: bool = False,
    profile_threads: bool = True,
    profile_greenlets: bool = True,
    *,
    hook: str = "auto",
    budget: float | None = None,
    light: bool = False,
    probes_only: bool = False,
    waits: bool = True,
    operations: bool = True,
    requests: bool = False,
    keep_arguments: bool = False,
    keep_slowest: int = 0,
    timeline: float | None = None,
    instances: Mapping[str, type | tuple[type, ...]] | None = None,
    instance_label: Callable[[Any], str] | None = None,
    lines: Iterable[object] | None = None,
    max_paths: int = _core.DEFAULT_MAX_PATHS,
    max_finished_threads: int = _core.DEFAULT_MAX_FINISHED,
) -> None:
    """Start recording, or continue after `stop()`. Does nothing if already running."""
    request = _recording.request(
        builtins,
        profile_threads,
        profile_greenlets,
        hook=hook,
        budget=budget,
        light=light,
        probes_only=probes_only,
        waits=waits,
        operations=operations,
        requests=requests,
        keep_arguments=keep_arguments,
        keep_slowest=keep_slowest,
        timeline=timeline,
        instances=instances,
        instance_label=instance_label,
        lines=lines,
        max_paths=max_paths,
        max_finished_threads=max_finished_threads,
    )
    if budget is not None:
        _background.prepare()
    _core.start(request)


def stop() -> None:
    """Stop recording. Calls that are still open keep their time so far."""
    _core.stop()


class run(ContextDecorator):
    """Record inside a `with` block. Takes the arguments of `start()`."""

    def __init__(
        self,
        builtins: bool = False,
        profile_threads: bool = True,
        profile_greenlets: bool = True,
        **options: Any,
    ) -> None:
        self._arguments = builtins, profile_threads, profile_greenlets
        self._options = options

    def __enter__(self) -> None:
        start(*self._arguments, **self._options)

    def __exit__(self, *exception: object) -> None:
        _core.stop()


def is_running() -> bool:
    return _core.is_running()


def clear_stats() -> None:
    """Discard everything recorded. If running, a new session begins."""
    _core.clear()


def get_session_id() -> str | None:
    """The session's id in hex, or None if there is no session."""
    return _core.session_id()


def get_mem_usage() -> int:
    """The bytes of memory that the session holds."""
    return _core.memory_usage()


def set_clock_type(type: str) -> None:
    """Choose what `ttot`, `tsub` and `tavg` report: "cpu" or "wall". Both are always recorded."""
    _core.set_clock(type)


def get_clock_type() -> str:
    return _core.clock()


def get_clock_time() -> float:
    """The chosen clock's reading for this thread, in seconds."""
    return _core.clock_time()


def get_clock_info() -> dict[str, str]:
    api, resolution = _core.clock_info()
    return {"api": api, "resolution": resolution}


def set_context_backend(type: str) -> None:
    """Give a row to each "native_thread" or each "greenlet". Removes both context callbacks."""
    backend = str(type).upper()
    if backend not in BACKEND_TYPES:
        raise _core.YappiError(f"the backend must be 'native_thread' or 'greenlet', not {type!r}")
    was_greenlet = _core.uses_greenlets()
    _core.set_backend(backend == GREENLET)
    if was_greenlet != _core.uses_greenlets():
        _core.clear()


def set_context_id_callback(callback: Callable[[], int] | None) -> None:
    """Have `callback` say, before each call, which context the call belongs to."""
    _core.set_callback("id", callback)


def set_context_name_callback(callback: Callable[[], str | None] | None) -> None:
    """Have `callback` name the current context. It is asked until it gives a str."""
    _core.set_callback("name", callback)


def set_tag_callback(cbk: Callable[[], int | str] | None) -> None:
    """Have `cbk` give each call's tag. `tag()` is much faster, and takes precedence."""
    _core.set_callback("tag", cbk)
