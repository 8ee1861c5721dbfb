"""Searches a Starlette application for the route that a request has taken.

The core reads the route by itself where the scope has all of it, as it does without mounts.
"""

from collections.abc import Iterable, Iterator
from typing import Any

_MOST_MIDDLEWARES = 30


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


def _innermost_route(scope: Any, routes: Iterable[Any]) -> Any:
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


def search(scope: Any, mounted_at: str) -> tuple[str, str]:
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
