"""What the ASGI and WSGI middleware share. Nothing that this file calls is profiled."""

import sys
from collections.abc import Callable
from typing import Any

from . import _control, _core
from ._profile import Profile
from ._support import is_from_signal_handler, warn

Description = Any  # An ASGI scope or a WSGI environ.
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
    ) -> None:
        for name, function in ("tag", tag), ("on_profile", on_profile):
            if function is not None and not callable(function):
                raise _core.YappiError(f"{name} must be callable, not {function!r}")
        self._functions = {"tag": tag, "on_profile": on_profile}
        self._failed: set[str] = set()
        self._max_tags, self._must_start = max_tags, start
        self._tags: set[str | int] = set()

    def begin(self, description: Description) -> "Request | None":
        if self._must_start:
            _control.start()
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


def _starlette_route(scope: Description) -> str:
    """The scope has only the innermost template, so its prefixes come from the path."""
    route, values = scope.get("route"), scope.get("path_params", {})
    template, path = getattr(route, "path", ""), scope["path"]
    if hasattr(route, "routes") or (route is None and "app_root_path" in scope):  # A mounted app.
        template, path = "", scope["root_path"]
    inner = getattr(route, "param_convertors", {}) if template else {}
    depth = template.count("/") + sum(str(values.get(name, "")).count("/") for name in inner)
    segments = path.split("/")
    outer = {str(value): f"{{{name}}}" for name, value in values.items() if name not in inner}
    return "/".join(outer.get(it, it) for it in segments[: len(segments) - depth]) + str(template)


class Request:
    """Its work is set aside until the framework has routed it, and only then gets its tag."""

    def __init__(self, tagger: Tagger, description: Description, wants_profile: bool) -> None:
        self._tagger, self._description, self._wants_profile = tagger, description, wants_profile
        self._mounted_at = description.get("root_path", "")
        self._is_tagged = self._is_finished = False
        self.capture = _core.Capture.for_request(wants_profile)

    def choose_tag(self) -> None:
        if self._is_tagged:
            return
        self._is_tagged, found = True, self._description
        method = found.get("REQUEST_METHOD") or found.get("method") or "WEBSOCKET"
        method = method if method in _METHODS else "OTHER"
        route = self._route()
        tag = f"{method} {route}" if route else self._tagger.call("tag", found)
        self.capture.set_tag(self._tagger.bounded(f"{method} <no route>" if tag is None else tag))

    def _route(self) -> str | None:
        found = self._description
        if "endpoint" in found:
            return _starlette_route(found).removeprefix(self._mounted_at)
        if rule := getattr(found.get("werkzeug.request"), "url_rule", None):  # Flask
            return str(rule)
        if urls := sys.modules.get("django.urls"):
            path = found.get("PATH_INFO") or found.get("path", "").removeprefix(self._mounted_at)
            try:
                return f"/{urls.resolve(path).route}"
            except Exception as error:  # No such route, or not a Django site at all.
                if is_from_signal_handler(error):
                    raise
        return None

    def finish(self) -> None:
        if not self._is_finished:
            self._is_finished = True
            self.choose_tag()
            self.capture.close()
            if self._wants_profile:
                self._tagger.call("on_profile", Profile(self.capture), self._description)
