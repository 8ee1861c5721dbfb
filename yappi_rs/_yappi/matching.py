"""Tests of whether a row is about a given function or module, for `filter_callback`."""

import os
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any

from .. import _core
from .._core import YappiError
from .._support import PACKAGE_FOLDER
from .rows import YFuncStat


def _check(stat: object, items: Collection[object], argument: str) -> None:
    if not isinstance(stat, YFuncStat):
        raise YappiError(f"stat must be a function row, not {stat!r}")
    if not isinstance(items, Collection) or not items:
        raise YappiError(f"{argument} must be a list that is not empty, not {items!r}")


def _is_in_file(stat: YFuncStat, path: str | None) -> bool:
    return path is not None and stat.module in (path, os.path.basename(path))


def _is_about(stat: YFuncStat, function: Any) -> bool:
    code = getattr(function, "__code__", None)
    if code is None:
        if hasattr(function, "__wrapped__"):  # Such as a cached function.
            return _is_about(stat, function.__wrapped__)
        return stat.builtin and stat.full_name == _core.builtin_full_name(function)
    if code.co_filename.startswith(PACKAGE_FOLDER) and hasattr(function, "__wrapped__"):
        return _is_about(stat, function.__wrapped__)
    if stat.lineno != code.co_firstlineno or not _is_in_file(stat, code.co_filename):
        return False
    if code.co_filename.startswith("<") and not code.co_filename.startswith("<frozen "):
        return stat.qualname in (code.co_qualname, function.__qualname__)
    return bool(stat.name.rpartition(".")[2] == code.co_name)


def func_matches(stat: YFuncStat, funcs: Collection[Callable[..., object]]) -> bool:
    """Whether the row is about one of these functions, methods or builtins."""
    _check(stat, funcs, "funcs")
    for function in funcs:
        if not callable(function):
            raise YappiError(f"funcs holds {function!r}, which is not callable")
    return any(_is_about(stat, function) for function in funcs)


def module_matches(stat: YFuncStat, modules: Collection[ModuleType]) -> bool:
    """Whether the row is about a function of one of these modules."""
    _check(stat, modules, "modules")
    for module in modules:
        if not isinstance(module, ModuleType):
            raise YappiError(f"modules holds {module!r}, which is not a module")
    return any(
        stat.module_name == module.__name__ or stat.module == getattr(module, "__file__", None)
        for module in modules
    )
