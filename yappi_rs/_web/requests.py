"""What the core leaves to Python as it tags requests. Nothing that this file calls is profiled."""

from collections.abc import Callable
from typing import Any

from .. import _core, _recording
from .._profile import Profile
from .._support import is_from_signal_handler, warn
from .._yappi import control
from . import routes

Description = Any  # An ASGI scope or a WSGI environ.
TagFunction = Callable[[Description], str | int | None]
ProfileCallback = Callable[[Profile, Description], object]

DEFAULT_MAX_TAGS = 500


def _guarded(function: Callable[..., Any], subject: str) -> Callable[..., Any]:
    """Warns once of a failure, which must not fail the request, unless it is the program's."""
    has_failed = False

    def call(*arguments: object) -> Any:
        nonlocal has_failed
        try:
            return function(*arguments)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            if not has_failed:
                has_failed = True
                warn(f"{subject} raised {error!r}")
            return None

    return call


def _start() -> None:
    control.start(light=_core.is_light())


def _namer(tag: TagFunction) -> TagFunction:
    def name(description: Description) -> str | int | None:
        if (found := tag(description)) is not None:
            _core.tag(found)  # Checks it.
        return found

    return _guarded(name, "[callback-failed] the middleware's tag function")


def _deliverer(on_profile: ProfileCallback) -> Callable[[_core.Captured, Description], None]:
    def deliver(work: _core.Captured, description: Description) -> None:
        on_profile(Profile(work), description)

    return _guarded(deliver, "[callback-failed] the middleware's on_profile function")


def new_tagger(
    tag: TagFunction | None = None,
    on_profile: ProfileCallback | None = None,
    max_tags: int = DEFAULT_MAX_TAGS,
    start: bool = False,
    keep_slowest: int = 0,
) -> _core.Tagger:
    for name, function in ("tag", tag), ("on_profile", on_profile):
        if function is not None and not callable(function):
            raise _core.YappiError(f"{name} must be callable, not {function!r}")
    return _core.Tagger(
        _recording.count("max_tags", min(max_tags, 2**30)),
        _recording.count("keep_slowest", keep_slowest),
        _guarded(routes.search, "[route-unknown] looking for a request's route"),
        _guarded(_start, "[internal-error] starting to record requests") if start else None,
        None if tag is None else _namer(tag),
        None if on_profile is None else _deliverer(on_profile),
    )
