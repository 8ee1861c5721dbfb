"""Each request's capture and tag. Nothing that this file calls is profiled."""

from collections.abc import Callable
from typing import Any

from .. import _core, _recording
from .._profile import Profile
from .._support import is_from_signal_handler, warn
from .._yappi import control
from .routes import Description, arrival, template

TagFunction = Callable[[Description], str | int | None]
ProfileCallback = Callable[[Profile, Description], object]

DEFAULT_MAX_TAGS = 500
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "WEBSOCKET"}

# The messages that end a response, each with the key that says that more follows, if it has one.
_ENDINGS = {
    "http.response.body": "more_body",
    "http.response.pathsend": None,
    "http.response.trailers": "more_trailers",
    "http.response.zerocopysend": "more_body",
    "websocket.close": None,
    "websocket.http.response.body": "more_body",
}

#: The open requests that the hook has found, by their captures' ids. The core empties this when
#: the hook is removed, since their ends would no longer be seen.
found_by_hook: "dict[int, Request]" = {}


def current_found_by_hook() -> "Request | None":
    return next(filter(None, map(found_by_hook.get, _core.Capture.current_ids())), None)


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
        self.tags: set[str | int] = set()

    def begin(self, description: Description) -> "Request | None":
        """None if the request is not to be recorded."""
        try:
            if self._must_start:
                self._must_start = False
                control.start(light=_core.is_light())
            if not _core.is_recording():
                return None
            wants_profile = self._functions["on_profile"] is not None and _core.is_running()
            is_inner = _core.Capture.is_within_request()
            if is_inner and (outer := current_found_by_hook()):
                outer.hand_over_to(self)
            if is_inner and not wants_profile:
                return None
            return Request(self, description, wants_profile, is_inner)
        except Exception as error:
            self.report(error, "[internal-error] beginning to record a request")
            return None

    def call(self, name: str, *arguments: object) -> Any:
        """Call one of the user's functions."""
        function: Callable[..., Any] | None = self._functions[name]
        try:
            result = function and function(*arguments)
            if name == "tag" and result is not None:
                _core.tag(result)  # Checks it.
            return result
        except Exception as error:
            self.report(error, f"[callback-failed] the middleware's {name} function")
            return None

    def report(self, error: Exception, subject: str) -> None:
        """Warns once of a failure, which must not fail the request, unless it is the program's."""
        if is_from_signal_handler(error):
            raise error
        if subject not in self._failed:
            self._failed.add(subject)
            warn(f"{subject} raised {error!r}")

    def admit(self, new_tag: str | int) -> str | int:
        """What stands for a tag that is not among `tags` yet."""
        if len(self.tags) >= self._max_tags:
            return "<other>"
        self.tags.add(new_tag)
        return new_tag


class Request:
    """Its work is set aside until the framework has routed it, and only then gets its tag."""

    def __init__(
        self, tagger: Tagger, description: Description, wants_profile: bool, is_inner: bool
    ) -> None:
        self._tagger, self._description, self._wants_profile = tagger, description, wants_profile
        self._arrived, self._has_trailers = arrival(description), False
        # An outer middleware counts a request that has passed it, and gives it its whole route.
        self.is_tagged, self._is_finished = is_inner, False
        self.capture = (
            _core.Capture.for_block()
            if is_inner
            else _core.Capture.for_request(description, wants_profile, tagger.keep_slowest)
        )

    def hand_over_to(self, middleware: Tagger) -> None:
        """A middleware has the last word on a request that the hook has found."""
        self._tagger = middleware

    def route(self) -> str:
        return template(self._description, self._arrived, self.capture.framework_request())

    def set_tag(self, tag: str | int) -> None:
        self.is_tagged = True
        self.capture.set_tag(tag if tag in self._tagger.tags else self._tagger.admit(tag))

    def choose_tag(self) -> None:
        if self.is_tagged:
            return
        self.is_tagged, found = True, self._description
        method = found.get("REQUEST_METHOD") or found.get("method") or "WEBSOCKET"
        method = method if method in _METHODS else "OTHER"
        try:
            route = self.route()
        except Exception as error:
            self._tagger.report(error, "[route-unknown] looking for a request's route")
            route = ""
        tag = f"{method} {route}" if route else self._tagger.call("tag", found)
        self.set_tag(f"{method} <no route>" if tag is None else tag)

    def note_sent(self, message: Any) -> None:
        """An ASGI message has been sent."""
        if (kind := message.get("type")) == "http.response.start":
            self._has_trailers = message.get("trailers", False)
        elif kind in _ENDINGS and not message.get(_ENDINGS[kind]):
            is_last = not self._has_trailers or kind == "http.response.trailers"
            if is_last:
                self.capture.answer()

    def finish(self) -> None:
        if not self._is_finished:
            self._is_finished = True
            if not self.is_tagged:
                self.choose_tag()
            self.capture.close()
            if self._wants_profile:
                self._tagger.call("on_profile", Profile(self.capture), self._description)
