"""Requests and jobs that the hook has found. It calls this as each begins and ends."""

import sys
from collections.abc import Callable
from typing import Any

from .. import _core
from .requests import (
    DEFAULT_MAX_TAGS,
    Request,
    Tagger,
    current_found_by_hook,
    ends_response,
    found_by_hook,
)

_tagger = Tagger(None, None, DEFAULT_MAX_TAGS, start=False, keep_slowest=0)
_UNKNOWN_JOB = "<unknown job>"


class _AiohttpRequest(Request):
    def __init__(self, request: Any) -> None:
        description = {"method": request.method, "path": request.rel_url.raw_path}
        super().__init__(_tagger, description, wants_profile=False, is_inner=False)
        self._request = request

    def route(self) -> str:
        match = self._request._match_info
        resource = None if match is None else match.route.resource
        return "" if resource is None else str(resource.canonical)


class _RqJob(Request):
    """Its function's name is known only once it has been unpickled."""

    def __init__(self, job: Any) -> None:
        super().__init__(_tagger, {}, wants_profile=False, is_inner=False)
        self._job = job

    def choose_tag(self) -> None:
        name = self._job._func_name
        self.set_tag(name if isinstance(name, str) else _UNKNOWN_JOB)


def _wsgi(_app: object, environ: Any, *_: object) -> Request:
    return Request(_tagger, environ, wants_profile=False, is_inner=False)


def _asgi(app: object, scope: Any, *_: object) -> Request | None:
    if scope["type"] not in ("http", "websocket") or _has_our_middleware(app):
        return None
    return _wsgi(app, scope)


def _has_our_middleware(app: object) -> bool:
    """Starlette runs the middlewares that it is given inside the call that the hook has seen."""
    ours = getattr(sys.modules.get("yappi_rs.asgi"), "ProfileMiddleware", None)
    added = vars(app).get("user_middleware", ()) if ours else ()
    return any(ours in getattr(it.cls, "__mro__", ()) for it in added)


def _celery(_id: object, _args: object, _keywords: object, message: Any) -> Request:
    request = Request(_tagger, {}, wants_profile=False, is_inner=False)
    name = message.get("task") if type(message) is dict else None
    request.set_tag(name if isinstance(name, str) else _UNKNOWN_JOB)
    return request


_KINDS: dict[str, Callable[..., Request | None]] = {
    "wsgi": _wsgi,
    "asgi": _asgi,
    "aiohttp": lambda _app, request, *_: _AiohttpRequest(request),
    "celery": _celery,
    "rq": lambda job, *_: _RqJob(job),
}


def _begin(kind: str, frame: int, *arguments: object) -> None:
    if request := _KINDS[kind](*arguments):
        found_by_hook[-frame] = found_by_hook[request.capture.id] = request
        request.capture.enter(by_hook=True)


def _sent(message: Any) -> None:
    """`message` is an ASGI message, or else the whole response has been sent."""
    if request := current_found_by_hook():
        request.choose_tag()
        if type(message) is not dict or ends_response(message):
            request.capture.answer()


def _end(frame: int) -> None:
    if request := found_by_hook.pop(-frame, None):
        del found_by_hook[request.capture.id]
        request.capture.leave()
        request.finish()


def register() -> None:
    _core.set_request_handlers(_begin, _end, _sent, found_by_hook)
