"""Each request's capture and tag. Nothing that this file calls is profiled."""

from collections.abc import Callable
from typing import Any

from .. import _core, _recording
from .._profile import Profile
from .._support import is_from_signal_handler, warn
from .._yappi import control
from .routes import Description, template

TagFunction = Callable[[Description], str | int | None]
ProfileCallback = Callable[[Profile, Description], object]

DEFAULT_MAX_TAGS = 500
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "WEBSOCKET"}


class Tagger:
    """One middleware's settings, and the tags that it has given."""

    def __init__(
        self,
        tag: TagFunction | None,
        on_profile: ProfileCallback | None,
        max_tags: int,
        start: bool,
        keep_slowest: int,
    ) -> None:
        for name, function in ("tag", tag), ("on_profile", on_profile):
            if function is not None and not callable(function):
                raise _core.YappiError(f"{name} must be callable, not {function!r}")
        self._functions = {"tag": tag, "on_profile": on_profile}
        self.keep_slowest = _recording.count("keep_slowest", keep_slowest)
        self._failed: set[str] = set()
        self._max_tags, self._must_start = max_tags, start
        self._tags: set[str | int] = set()

    def begin(self, description: Description) -> "Request | None":
        if self._must_start:
            control.start(light=_core.is_light())
            self._must_start = False
        if not _core.is_recording():
            return None
        return Request(
            self, description, self._functions["on_profile"] is not None and _core.is_running()
        )

    def call(self, name: str, *arguments: object) -> Any:
        """Call one of the user's functions, whose failure must not fail the request."""
        function: Callable[..., Any] | None = self._functions[name]
        try:
            result = function and function(*arguments)
            if name == "tag" and result is not None:
                _core.tag(result)  # Checks it.
            return result
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            if name not in self._failed:
                self._failed.add(name)
                warn(f"[callback-failed] the middleware's {name} function raised {error!r}")
            return None

    def bounded(self, tag: str | int) -> str | int:
        if len(self._tags) < self._max_tags:
            self._tags.add(tag)
        return tag if tag in self._tags else "<other>"


class Request:
    """Its work is set aside until the framework has routed it, and only then gets its tag."""

    def __init__(self, tagger: Tagger, description: Description, wants_profile: bool) -> None:
        self._tagger, self._description, self._wants_profile = tagger, description, wants_profile
        self._mounted_at = description.get("root_path", "")
        self.is_tagged = self._is_finished = False
        self.capture = _core.Capture.for_request(description, wants_profile, tagger.keep_slowest)

    def choose_tag(self) -> None:
        if self.is_tagged:
            return
        self.is_tagged, found = True, self._description
        method = found.get("REQUEST_METHOD") or found.get("method") or "WEBSOCKET"
        method = method if method in _METHODS else "OTHER"
        route = template(found, self._mounted_at)
        tag = f"{method} {route}" if route else self._tagger.call("tag", found)
        self.capture.set_tag(self._tagger.bounded(f"{method} <no route>" if tag is None else tag))

    def finish(self) -> None:
        if not self._is_finished:
            self._is_finished = True
            self.choose_tag()
            self.capture.close()
            if self._wants_profile:
                self._tagger.call("on_profile", Profile(self.capture), self._description)
