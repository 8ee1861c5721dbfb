"""Route templates, as each framework reveals them."""

import sys
from typing import Any

from .._support import is_from_signal_handler

Description = Any  # An ASGI scope or a WSGI environ.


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


def template(found: Description, mounted_at: str) -> str | None:
    """Call once the framework has routed the request."""
    if "endpoint" in found:
        return _starlette_route(found).removeprefix(mounted_at)
    if rule := getattr(found.get("werkzeug.request"), "url_rule", None):  # Flask
        return str(rule)
    if urls := sys.modules.get("django.urls"):
        path = found.get("PATH_INFO") or found.get("path", "").removeprefix(mounted_at)
        try:
            return f"/{urls.resolve(path).route}"
        except Exception as error:  # No such route, or not a Django site at all.
            if is_from_signal_handler(error):
                raise
    return None
