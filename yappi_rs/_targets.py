"""Resolves what `start()` is asked to look at more closely."""

import functools
import gc
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import (
    AsyncGeneratorType,
    CodeType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
)
from typing import Any

from ._core import YappiError
from ._support import PACKAGE_FOLDER, with_nested


def functions_of(target: object) -> list[FunctionType]:
    """The Python functions behind a function, method, property or decorated function."""
    found: list[FunctionType] = []
    seen, pending = set(), [target]
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        # `type` and `issubclass` leave a lazy proxy's attribute hooks alone; `isinstance` does not.
        kind = type(item)
        inner = [name for base, names in _HOLDERS if issubclass(kind, base) for name in names]
        try:
            wrapped = object.__getattribute__(item, "__dict__").get("__wrapped__")
        except AttributeError:
            wrapped = None
        if wrapped is not None:
            pending.append(wrapped)
        elif type(item) is FunctionType:
            found.append(item)
        else:
            pending += [getattr(item, name) for name in inner]
    return [f for f in found if not f.__code__.co_filename.startswith(PACKAGE_FOLDER)]


_HOLDERS: list[tuple[type, list[str]]] = [
    (MethodType, ["__func__"]),
    (staticmethod, ["__func__"]),
    (classmethod, ["__func__"]),
    (property, ["fget", "fset", "fdel"]),
    (functools.partial, ["func"]),
    (functools.cached_property, ["func"]),
]


def _members(owner: type | ModuleType) -> Iterator[FunctionType]:
    """The functions that a class or a module defines, in nested classes too."""
    module = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    prefix = "" if isinstance(owner, ModuleType) else f"{owner.__qualname__}."
    for member in list(vars(owner).values()):
        if not issubclass(type(member), type):
            yield from (f for f in functions_of(member) if prefix or f.__module__ == module)
        elif member.__module__ == module and member.__qualname__.startswith(prefix):
            yield from _members(member)


def _held_by(owner: type | ModuleType, module: str, depth: int = 8) -> Iterator[object]:
    """What it holds within a few steps, short of globals, modules and other modules' classes.

    `gc.get_objects()` will not do: it hands out what other threads are still building or freeing.
    """
    seen: set[int] = set()
    objects: Iterable[object] = list(vars(owner).values())
    for _ in range(depth):
        fresh = {id(it): it for it in objects if id(it) not in seen}
        seen.update(fresh)
        yield from fresh.values()
        objects = [held for it in fresh.values() for held in _held(it, module)]


def _held(item: Any, module: str) -> Iterable[object]:
    if type(item) is FunctionType:
        return [*(item.__closure__ or ()), *(item.__defaults__ or ()), *vars(item).values()]
    if issubclass(type(item), type):
        members = type.__getattribute__(item, "__dict__")
        return list(members.values()) if members.get("__module__") == module else ()
    return () if issubclass(type(item), _OPAQUE) else gc.get_referents(item)


# What running code holds may be half made.
_OPAQUE = ModuleType, FrameType, GeneratorType, CoroutineType, AsyncGeneratorType


def _behind_wrappers(functions: list[FunctionType]) -> list[FunctionType]:
    """A decorator that does not use `functools.wraps` has its function in a closure."""
    for function in functions:  # The list grows.
        held = gc.get_referents(*function.__closure__ or ())
        inner = (it for item in held for it in functions_of(item))
        scope = function.__code__.co_qualname.rpartition(".")[0]
        # One that was defined beside it is only a helper.
        inner = (it for it in inner if it.__code__.co_qualname.rpartition(".")[0] != scope)
        functions += [it for it in inner if it not in functions]
    return functions


def _defined_in(owner: type | ModuleType) -> Iterator[FunctionType]:
    """Those whose `def` is in it, behind whatever a decorator or a descriptor has made of them."""
    is_module = isinstance(owner, ModuleType)
    module = owner if is_module else sys.modules.get(owner.__module__)
    namespace = getattr(module, "__dict__", {})
    prefix = "" if is_module else f"{owner.__qualname__}."
    for item in _held_by(owner, namespace.get("__name__", "")):
        if type(item) is FunctionType and item.__globals__ is namespace:
            code = item.__code__
            is_generated = code.co_filename.startswith("<") and "__file__" in namespace
            if code.co_qualname.startswith(prefix) and not is_generated:
                yield item


def code_objects(targets: Iterable[object]) -> list[CodeType]:
    if isinstance(targets, str | type) or not isinstance(targets, Iterable):
        raise YappiError(f"lines must be a list of functions, classes or modules, not {targets!r}")
    codes = []
    for target in targets:
        if isinstance(target, type | ModuleType):
            functions = [*_members(target), *_defined_in(target)]
            problem = "defines no Python function"
        else:
            functions, problem = _behind_wrappers(functions_of(target)), "is not a Python function"
        if not functions:
            raise YappiError(f"cannot profile the lines of {target!r}: it {problem}")
        codes += [code for function in functions for code in with_nested(function.__code__)]
    return codes


def _family(base: type) -> set[type]:
    """A class, its subclasses so far, and all that they inherit from."""
    family: set[type] = set()
    pending = [base]
    while pending:
        family.update((member := pending.pop()).__mro__)
        pending += set(type.__subclasses__(member)) - family
    return family


def instance_rules(instances: Mapping[str, type | tuple[type, ...]]) -> list[tuple[str, type]]:
    from fnmatch import fnmatchcase

    if not isinstance(instances, Mapping):
        raise YappiError(f"instances must map method names to classes, not be {instances!r}")
    rules = []
    for pattern, classes in instances.items():
        bases = classes if isinstance(classes, tuple) else (classes,)
        if not (isinstance(pattern, str) and bases and all(isinstance(c, type) for c in bases)):
            raise YappiError(f"instances must map names to classes, not {pattern!r} to {classes!r}")
        glob = pattern.replace("[", "[[]")  # The core knows only * and ?.
        members = (m for base in bases for c in _family(base) for m in list(vars(c).values()))
        if not any(fnmatchcase(f.__code__.co_name, glob) for m in members for f in functions_of(m)):
            names = " or ".join(base.__qualname__ for base in bases)
            raise YappiError(
                f"no Python method of {names} or a subclass matches {pattern!r} "
                "(a decorated method is seen only if its decorator uses functools.wraps)"
            )
        rules += [(pattern, base) for base in bases]
    return rules
