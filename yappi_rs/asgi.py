"""Tags each request of an ASGI application."""

from collections.abc import Awaitable, Callable
from typing import Any

from ._web import requests as _requests

__all__ = ["ProfileMiddleware"]


class ProfileMiddleware:
    """Book each request's work to a tag such as `GET /users/{id}`. See docs/servers.md.

    `tag(scope)` names requests that have no route template. `on_profile(profile, scope)` gets each
    request's own profile. Past `max_tags`, new tags become `<other>`. With `start`, recording
    begins at the first request unless it is already on. `keep_slowest` keeps the profiles of so
    many of each route's slowest requests.
    """

    #: The hook leaves an application's requests to a middleware that has this.
    _tags_requests = True

    def __init__(
        self,
        app: Callable[[Any, Any, Any], Awaitable[None]],
        *,
        tag: _requests.TagFunction | None = None,
        on_profile: _requests.ProfileCallback | None = None,
        max_tags: int = _requests.DEFAULT_MAX_TAGS,
        start: bool = True,
        keep_slowest: int = 0,
    ) -> None:
        self.app = app
        self._tagger = _requests.new_tagger(tag, on_profile, max_tags, start, keep_slowest)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        is_request = scope["type"] in ("http", "websocket")
        request = self._tagger.begin_asgi(scope) if is_request else None
        if request is None:
            return await self.app(scope, receive, send)

        async def send_tagged(message: Any) -> None:
            try:
                await send(message)
            except BaseException:
                request.choose_tag()  # Django's request is out of sight once this has been raised.
                raise
            request.note_sent(message)

        try:
            await self.app(scope, receive, send_tagged)
        finally:
            request.finish()
