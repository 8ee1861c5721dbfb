"""Requests and jobs that the hook has found. It calls this as each begins and ends."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from .. import _core
from .requests import DEFAULT_MAX_TAGS, Request, Tagger, current_found_by_hook, found_by_hook

_tagger = Tagger(None, None, DEFAULT_MAX_TAGS, start=False, keep_slowest=0)
_UNKNOWN_JOB = "<unknown job>"


class _Found(Request):
    #: The address of the frame that serves it, until that has returned.
    frame: int | None = None
    #: The server's ASGI function.
    send: object = None
    #: A WSGI response whose body the server has yet to take.
    streamed: "weakref.ref[Any] | None" = None

    def __init__(self, description: Any) -> None:
        super().__init__(_tagger, description, wants_profile=False, is_inner=False)

    def end(self) -> None:
        """It may be called again, if a signal handler has interrupted it."""
        self.capture.leave()
        self.finish()
        found_by_hook.pop(self.capture.id, None)


class _AiohttpRequest(_Found):
    def __init__(self, request: Any) -> None:
        super().__init__({"method": request.method, "path": request.rel_url.raw_path})
        self._request = request

    def route(self) -> str:
        match = self._request._match_info
        resource = None if match is None else match.route.resource
        return "" if resource is None else str(resource.canonical)


class _RqJob(_Found):
    """Its function's name is known only once it has been unpickled."""

    def __init__(self, job: Any) -> None:
        super().__init__({})
        self._job = job

    def choose_tag(self) -> None:
        name = self._job._func_name
        self.set_tag(name if isinstance(name, str) else _UNKNOWN_JOB)


def _asgi(app: object, scope: Any, _receive: object, send: object) -> _Found | None:
    if scope["type"] not in ("http", "websocket") or _has_our_middleware(app):
        return None
    request = _Found(scope)
    request.send = send
    return request


def _has_our_middleware(app: object) -> bool:
    """Starlette runs the middlewares that it is given inside the call that the hook has seen."""
    ours = getattr(sys.modules.get("yappi_rs.asgi"), "ProfileMiddleware", None)
    added = vars(app).get("user_middleware", ()) if ours else ()
    return any(ours in getattr(it.cls, "__mro__", ()) for it in added)


def _celery(_id: object, _args: object, _keywords: object, message: Any) -> _Found:
    request = _Found({})
    name = message.get("task") if type(message) is dict else None
    request.set_tag(name if isinstance(name, str) else _UNKNOWN_JOB)
    return request


#: In the order of the core's `RequestKind`.
_KINDS: list[Callable[..., _Found | None]] = [
    lambda _app, environ, *_: _Found(environ),
    _asgi,
    lambda _app, request, *_: _AiohttpRequest(request),
    _celery,
    lambda job, *_: _RqJob(job),
]


def _current() -> _Found | None:
    request = current_found_by_hook()
    return request if isinstance(request, _Found) else None


def _begin(kind: int, frame: int, *arguments: object) -> None:
    if request := _KINDS[kind](*arguments):
        request.frame, found_by_hook[request.capture.id] = frame, request
        request.capture.enter(by_hook=True)


def _sent(function: Any, message: Any, send: object) -> None:
    """Starlette's `function` has sent a message, or Django has given `send` a whole response."""
    if not (request := _current()):
        return
    # A view may call another application, which has a `send` of its own.
    if send is request.send:
        request.choose_tag()
        request.capture.answer()
    elif any(cell.cell_contents is request.send for cell in function.__closure__ or ()):
        request.choose_tag()
        request.note_sent(message)


def _is_streamed(response: object) -> bool:
    """Whether Django's or Flask's server will make the body after the call, and then close it."""
    fields = getattr(response, "__dict__", {})
    is_flasks = "direct_passthrough" in fields and not fields["direct_passthrough"]
    return "_iterator" in fields or (is_flasks and type(fields["response"]) not in (list, tuple))


def _end(frame: int, response: object = None) -> None:
    if not (request := _current()) or request.frame != frame:
        return
    if _is_streamed(response):
        # A caller that never closes the response must not leave the request open for ever.
        key = request.capture.id
        request.choose_tag()
        request.streamed = weakref.ref(response, lambda _: found_by_hook.pop(key, None))
        request.frame = None
    else:
        request.end()


def _closed(response: object) -> None:
    if (request := _current()) and request.streamed and request.streamed() is response:
        request.end()


def register() -> None:
    _core.set_request_handlers(_begin, _end, _sent, _closed, found_by_hook)
