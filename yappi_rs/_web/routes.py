"""Route templates, as each framework reveals them. None of the application's code is run."""

import re
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

Description = Any  # An ASGI scope or a WSGI environ.

# What hands a WSGI application the requests under a prefix, as opposed to a server that has one.
_MOUNTERS = "werkzeug.middleware.dispatcher", "starlette.middleware.wsgi", "a2wsgi.", "asgiref.wsgi"
_MOST_MIDDLEWARES = 30
# Any other segment of a prefix may be an id.
_PLAIN_WORD = re.compile(r"[A-Za-z][A-Za-z_.-]{0,30}\d{0,2}")


def _callers() -> Iterator[tuple[str, FrameType]]:
    """The frames of this thread, each with the name of its module."""
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame.f_globals.get("__name__") or "", frame
        frame = frame.f_back


def _flattened(routes: Iterable[Any]) -> Iterator[Any]:
    """FastAPI keeps an included router whole, and its routes with their prefixes beside it."""
    for route in routes:
        if hasattr(route, "effective_candidates"):
            yield from _flattened(route.effective_candidates())
        else:
            yield getattr(route, "starlette_route", None) or route


def _routes_in(mount: Any) -> Iterable[Any]:
    """A mounted application may be inside middlewares, each of which has the next as `app`."""
    for _ in range(_MOST_MIDDLEWARES):
        if mount is None or getattr(mount, "routes", None):
            break
        mount = getattr(mount, "app", None)
    return getattr(mount, "routes", ())


def _mounts(routes: Iterable[Any], prefix: str) -> list[tuple[str, Any]] | None:
    """The mounts and hosts that have taken this start of the path, each with what it took."""
    if not prefix:
        return []
    for route in _flattened(routes):
        if not hasattr(route, "routes"):
            continue
        match = hasattr(route, "path_regex") and route.path_regex.match(f"{prefix}/")
        if match is None or (match and "path" not in match.groupdict()):
            continue
        rest = f"/{match['path']}"[:-1] if match else prefix  # A host takes none.
        if (inner := _mounts(_routes_in(route), rest)) is not None:
            return [(prefix.removesuffix(rest), route), *inner]
    return None


def _innermost_route(scope: Description, routes: Iterable[Any]) -> Any:
    """`routes` are those of the innermost mount."""
    route = scope.get("route")
    included = scope.get("fastapi", {}).get("effective_route_context")
    if included and (route is included.original_route or route is included.starlette_route):
        return included.starlette_route or included
    if route is not None and not hasattr(route, "routes"):
        return route
    # Not every kind of route puts itself in the scope, and several may have one endpoint.
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    found = [it for it in _flattened(routes) if getattr(it, "endpoint", 0) is scope["endpoint"]]
    matching = [it for it in found if hasattr(it, "path_regex") and it.path_regex.match(path)]
    return next(iter(matching or found), None)


def _starlette_route(scope: Description, mounted_at: str) -> tuple[str, str]:
    """The templates of the mounts, and that of the innermost route, if there is one.

    The scope has the innermost route, and the start of the path that mounts have taken.
    """
    routes, root_path = getattr(scope.get("router"), "routes", ()), scope.get("root_path", "")
    taken = scope.get("app_root_path", root_path)
    mounts = _mounts(routes, root_path.removeprefix(taken)) if taken != root_path else []
    if mounts is None:  # Its text may hold values, which must not become tags.
        return "/...", getattr(_innermost_route(scope, ()), "path", "")
    prefix = ""
    for text, mount in mounts:
        taken, routes = taken + text, _routes_in(mount)
        prefix += getattr(mount, "path", "") if len(taken) > len(mounted_at) else ""
    return prefix, getattr(_innermost_route(scope, routes), "path", "")


def _requests_in_sight(found: Description) -> Iterator[Any]:
    """For when no hook has seen the routing. Django's is found only if its handler is calling."""
    yield found.get("werkzeug.request")
    if "django.core.handlers.base" in sys.modules:
        for module, frame in _callers():
            if module.startswith("django.core.handlers."):
                yield frame.f_locals.get("request")


def _route_of(request: Any) -> tuple[str, str] | None:
    """The template that Flask or Django has matched, and the path that it was given."""
    if rule := getattr(request, "url_rule", None):
        return str(rule), request.path
    if match := getattr(request, "resolver_match", None):
        return f"/{match.route}", request.path_info
    return None


def _prefix(outer_path: str, inner_path: str) -> str:
    """What dispatchers have taken off the start of a path."""
    if outer_path == inner_path:
        return ""
    outer, inner = ([it for it in path.split("/") if it] for path in (outer_path, inner_path))
    taken = outer[: max(len(outer) - len(inner), 0)]
    return "".join(f"/{it}" if _PLAIN_WORD.fullmatch(it) else "/?" for it in taken)


def arrival(found: Description) -> str:
    """What `template` must know of a request as it came, before any dispatcher changed it.

    For ASGI that is the prefix that it is served under, and for WSGI the path that is to be routed.
    """
    if "REQUEST_METHOD" not in found:
        return found.get("root_path", "")  # type: ignore[no-any-return]
    prefix, path = found.get("SCRIPT_NAME", ""), found.get("PATH_INFO", "")
    is_mounted = prefix and any(module.startswith(_MOUNTERS) for module, _ in _callers())
    return f"{prefix}{path}" if is_mounted else path


def template(found: Description, arrived: str, framework_request: object) -> str:
    """Empty if the request has no route."""
    mounts, route = _starlette_route(found, arrived) if "endpoint" in found else ("", "")
    if route:
        return mounts + route
    inner = _route_of(framework_request)
    if inner := inner or next(filter(None, map(_route_of, _requests_in_sight(found))), None):
        is_wsgi = "REQUEST_METHOD" in found
        path = arrived if is_wsgi else found["path"].removeprefix(found.get("root_path", ""))
        return mounts + _prefix(path, inner[1]) + inner[0]
    return mounts
