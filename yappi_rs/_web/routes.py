"""Route templates, as each framework reveals them. None of the application's code is run."""

import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

Description = Any  # An ASGI scope or a WSGI environ.


def _flattened(routes: Iterable[Any]) -> Iterator[Any]:
    """FastAPI keeps an included router whole, and its routes with their prefixes beside it."""
    for route in routes:
        if hasattr(route, "effective_candidates"):
            yield from _flattened(route.effective_candidates())
        else:
            yield getattr(route, "starlette_route", None) or route


def _mounts(routes: Iterable[Any], prefix: str) -> list[tuple[str, Any]] | None:
    """The mounts and hosts that have taken this start of the path, each with what it took."""
    if not prefix:
        return []
    for route in _flattened(routes):
        if not hasattr(route, "routes"):
            continue
        match = hasattr(route, "path_regex") and route.path_regex.match(f"{prefix}/")
        if match is None:
            continue
        rest = f"/{match['path']}"[:-1] if match else prefix  # A host takes none.
        if (inner := _mounts(route.routes, rest)) is not None:
            return [(prefix.removesuffix(rest), route), *inner]
    return None


def _innermost_route(scope: Description, routes: Iterable[Any]) -> Any:
    """`routes` are those of the innermost mount."""
    route = scope.get("route")
    if (included := scope.get("fastapi", {}).get("effective_route_context")) and any(
        route is it for it in (included.original_route, included.starlette_route)
    ):
        return included.starlette_route or included
    if route is not None and not hasattr(route, "routes"):
        return route
    # Not every kind of route puts itself in the scope, and several may have one endpoint.
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    found = [it for it in _flattened(routes) if getattr(it, "endpoint", 0) is scope["endpoint"]]
    return max(found, key=lambda it: bool(it.path_regex.match(path)), default=None)


def _starlette_route(scope: Description, mounted_at: str) -> str:
    """The scope has the innermost route, and the start of the path that mounts have taken."""
    routes, root_path = getattr(scope.get("router"), "routes", ()), scope.get("root_path", "")
    taken = scope.get("app_root_path", root_path)
    mounts = _mounts(routes, root_path.removeprefix(taken))
    if mounts is None:  # Its text may hold values, which must not become tags.
        return f"/...{getattr(_innermost_route(scope, ()), 'path', '')}"
    prefix = ""
    for text, mount in mounts:
        taken, routes = taken + text, mount.routes
        prefix += getattr(mount, "path", "") if len(taken) > len(mounted_at) else ""
    return f"{prefix}{getattr(_innermost_route(scope, routes), 'path', '')}"


def _django_route() -> str | None:
    """Django keeps its match on the request, which only the handler that is calling us has."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith("django.core.handlers."):
            match = getattr(frame.f_locals.get("request"), "resolver_match", None)
            if match:
                return f"/{match.route}"
        frame = frame.f_back
    return None


def template(found: Description, mounted_at: str) -> str | None:
    """Call as the framework starts its response."""
    if "endpoint" in found:
        return _starlette_route(found, mounted_at)
    if rule := getattr(found.get("werkzeug.request"), "url_rule", None):  # Flask
        return str(rule)
    return _django_route() if "django.core.handlers.base" in sys.modules else None
