"""What a user asks the core to record."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _core, _targets


def count(name: str, value: object) -> int:
    if not isinstance(value, int) or not 0 <= value <= 2**30:
        raise _core.YappiError(f"{name} must be an int from 0 to 2**30, not {value!r}")
    return value


def check_budget(budget: object, **modes: bool) -> None:
    if isinstance(budget, bool) or not (isinstance(budget, int | float) and 0 < budget < 1):
        raise _core.YappiError(f"budget must be between 0 and 1, such as 0.02, not {budget!r}")
    if mode := next((name for name, is_on in modes.items() if is_on), None):
        raise _core.YappiError(f"a budget cannot go with {mode}: its bursts record every call")


def request(
    builtins: bool = False,
    profile_threads: bool = True,
    profile_greenlets: bool = True,
    *,
    hook: str = "auto",
    budget: float | None = None,
    light: bool = False,
    probes_only: bool = False,
    waits: bool = True,
    operations: bool = True,
    requests: bool = False,
    keep_arguments: bool = False,
    keep_slowest: int = 0,
    timeline: float | None = None,
    instances: Mapping[str, type | tuple[type, ...]] | None = None,
    instance_label: Callable[[Any], str] | None = None,
    lines: Iterable[object] | None = None,
    max_paths: int = _core.DEFAULT_MAX_PATHS,
    max_finished_threads: int = _core.DEFAULT_MAX_FINISHED,
) -> dict[str, Any]:
    """Checks the arguments of `start()`, and puts them as the core takes them."""
    if instance_label is not None and not (instances and callable(instance_label)):
        raise _core.YappiError("instance_label must be callable, and needs instances")
    if timeline is not None and (
        isinstance(timeline, bool)
        or not (isinstance(timeline, int | float) and 0 <= timeline < 2**30)
    ):
        raise _core.YappiError(f"timeline must be seconds, such as 0.001, not {timeline!r}")
    if budget is not None:
        check_budget(budget, light=light, probes_only=probes_only)
        if not (profile_threads and profile_greenlets):
            raise _core.YappiError("a budget is the whole process's, so it needs every thread")
    return {
        "budget": budget,
        "builtins": bool(builtins),
        "profile_threads": bool(profile_threads),
        "profile_greenlets": bool(profile_greenlets),
        "hook": hook,
        "light": bool(light),
        "probes_only": bool(probes_only),
        "waits": bool(waits),
        "operations": bool(operations),
        "requests": bool(requests),
        "keep_arguments": bool(keep_arguments),
        "keep_slowest": count("keep_slowest", keep_slowest),
        "timeline": None if timeline is None else round(timeline * 1e9),
        "lines": [] if lines is None else _targets.code_objects(lines),
        "instances": [] if instances is None else _targets.instance_rules(instances),
        "instance_label": instance_label,
        "max_paths": count("max_paths", max_paths),
        "max_finished_threads": count("max_finished_threads", max_finished_threads),
    }


def unrecorded(function: Callable[[Any], object], argument: object) -> None:
    """The hook leaves out all that this file's frames call."""
    function(argument)
