"""Tags each request of a WSGI application."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _core
from ._web import requests as _requests

__all__ = ["ProfileMiddleware"]

_FILE_WRAPPER = "wsgi.file_wrapper"
_END: Any = object()


class ProfileMiddleware:
    """Book each request's work to a tag such as `GET /users/<id>`. See docs/servers.md.

    The arguments are those of `yappi_rs.asgi.ProfileMiddleware`, with the environ for the scope.
    """

    def __init__(
        self,
        app: Callable[[Any, Any], Iterable[bytes]],
        *,
        tag: _requests.TagFunction | None = None,
        on_profile: _requests.ProfileCallback | None = None,
        max_tags: int = _requests.DEFAULT_MAX_TAGS,
        start: bool = True,
        keep_slowest: int = 0,
    ) -> None:
        self.app = app
        self._tagger = _requests.new_tagger(tag, on_profile, max_tags, start, keep_slowest)

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        request = self._tagger.begin_wsgi(environ)
        if request is None:
            return self.app(environ, start_response)

        def start_tagged(*arguments: Any, **keywords: Any) -> Any:
            request.choose_tag()
            return start_response(*arguments, **keywords)

        # A class stays, since applications use it with `isinstance`.
        wrapper = environ.get(_FILE_WRAPPER)
        files = None if isinstance(wrapper, type) else _Files(environ)
        try:
            try:
                request.enter()
                body = self.app(environ, start_tagged)
            finally:
                request.leave()
        except BaseException:
            request.finish()
            raise
        finally:
            if files:
                files.stop_watching()
        # Servers treat these specially, to set the length or to use sendfile.
        is_file = files.includes(body) if files else isinstance(body, wrapper)
        if is_file or type(body) in (list, tuple):
            request.finish()
            return body
        return (_RecordedBody if request.is_recorded else _StreamedBody)(request, body)


class _Files:
    """Tells what a `wsgi.file_wrapper` that is no class has made. uWSGI's returns the file."""

    def __init__(self, environ: Any) -> None:
        self._environ, self._wrapper = environ, environ.get(_FILE_WRAPPER)
        self._made: list[object] = []
        if callable(self._wrapper):
            environ[_FILE_WRAPPER] = self

    def __call__(self, *arguments: Any, **keywords: Any) -> object:
        self._made.append(self._wrapper(*arguments, **keywords))
        return self._made[-1]

    def stop_watching(self) -> None:
        if self._environ.get(_FILE_WRAPPER) is self:
            self._environ[_FILE_WRAPPER] = self._wrapper

    def includes(self, body: object) -> bool:
        return any(body is made for made in self._made)


class _StreamedBody:
    """Tells the request when its response has ended, and when its work has."""

    def __init__(self, request: _core.Request, body: Iterable[bytes]) -> None:
        self._request, self._body = request, body

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._chunks():  # noqa: UP028 `yield from` would close the body too early.
                yield chunk
        except Exception:
            self._end()
            raise
        self._end()

    def _chunks(self) -> Iterable[bytes]:
        return self._body

    def _end(self) -> None:
        """The response is over, though a body that can be closed has that work still to do."""
        self._request.answer()
        if not hasattr(self._body, "close"):
            self._request.finish()

    def close(self) -> None:
        try:
            if close := getattr(self._body, "close", None):
                self._close_with(close)
        finally:
            self._request.finish()

    def _close_with(self, close: Callable[[], object]) -> None:
        close()

    def __del__(self) -> None:
        # A caller that never closes the body must not leave the request open for ever.
        self._request.finish()


class _RecordedBody(_StreamedBody):
    """Also books the body's work to the request, which one that is only timed does without."""

    def _chunks(self) -> Iterator[bytes]:
        request, chunks = self._request, None
        while True:
            try:
                request.enter()
                chunks = iter(self._body) if chunks is None else chunks
                chunk = next(chunks, _END)
            finally:
                request.leave()
            if chunk is _END:
                return
            yield chunk

    def _close_with(self, close: Callable[[], object]) -> None:
        try:
            self._request.enter()
            close()
        finally:
            self._request.leave()
