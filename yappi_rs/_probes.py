"""The wrappers behind `@probe`. The hook hides this file's frames, but not what they call.

A wrapper is a Python function of the same kind as the one it wraps, so that frameworks which
inspect it see no difference. It reports calls only while probes are all that is recorded:
otherwise the hook sees the function itself.
"""

import functools
import os
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from . import _core
from ._support import probing
from ._targets import functions_of

_GENERATOR, _COROUTINE, _ITERABLE_COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x100, 0x200
_VARIADIC = 0x04 | 0x08
_RESUMABLE = _GENERATOR | _COROUTINE | _ITERABLE_COROUTINE | _ASYNC_GENERATOR

Function = Callable[..., Any]


def get_include() -> str:
    """The directory that holds `yappi_rs.h`, for extensions that open regions."""
    return os.path.join(os.path.dirname(__file__), "include")


def decorate(function: Any) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__))
    if not isinstance(function, types.FunctionType) and hasattr(function, "__wrapped__"):
        return _over_object(function)
    probed = _core.Probed(_named_after(function))
    flags = function.__code__.co_flags
    if flags & _ASYNC_GENERATOR:
        wrapper = _async_generator(function, probed)
    elif flags & _COROUTINE:
        wrapper = _coroutine(function, probed)
    elif flags & _GENERATOR:
        wrapper = _generator(function, probed, bool(flags & _ITERABLE_COROUTINE))
    else:
        wrapper = _plain(function, probed)
    if flags & _ITERABLE_COROUTINE:
        wrapper = types.coroutine(wrapper)
    return functools.wraps(function)(wrapper)


def _named_after(function: Any) -> Any:
    """One decorator's wrapper serves many functions, so the row is that of the function inside."""
    inner = next(iter(functions_of(function)), function)
    if not isinstance(function, types.FunctionType):
        return inner
    kinds = [it.__code__.co_flags & _RESUMABLE for it in (function, inner)]
    return inner if kinds[0] in (0, kinds[1]) else function


def _over_object(function: Any) -> Function:
    """For what `lru_cache` and its like make of a function. Its public attributes are handed on."""
    wrapper = functools.wraps(function)(_plain(function, _core.Probed(_named_after(function))))
    vars(wrapper).update({it: getattr(function, it) for it in dir(function) if it[0] != "_"})
    return wrapper


_PLAIN = """
def make(_yrs_function, _yrs_enter, _yrs_exit, _yrs_probing):
    def wrapper({parameters}):
        if not _yrs_probing:
            return _yrs_function({arguments})
        _yrs_enter()
        try:
            return _yrs_function({arguments})
        finally:
            _yrs_exit()
    return wrapper
"""


@functools.lru_cache(maxsize=1024)
def _maker(names: tuple[str, ...], positional_only: int, place: object) -> Function:
    """Each `place` gets code of its own, which the interpreter can tune to its one callee."""
    parameters = [*names[:positional_only], *["/"][:positional_only], *names[positional_only:]]
    source = _PLAIN.format(parameters=", ".join(parameters), arguments=", ".join(names))
    space: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, f"{_plain.__code__.co_filename}:<wrapper>", "exec"), space)
    make: Function = space["make"]
    return make


def _plain(function: Function, probed: _core.Probed) -> Function:
    """Passing arguments on by name takes a third as long as packing and unpacking them."""
    code = function.__code__ if isinstance(function, types.FunctionType) else None
    names = code.co_varnames[: code.co_argcount] if code else ()
    is_usable = all(it.isidentifier() and not it.startswith("_yrs_") for it in names)
    if code and is_usable and not code.co_kwonlyargcount and not code.co_flags & _VARIADIC:
        make = _maker(names, code.co_posonlyargcount, (code.co_filename, code.co_firstlineno))
        defaults = function.__defaults__
    else:
        make, defaults = _maker(("*args", "**kwargs"), 0, None), None
    wrapper: Function = make(function, probed.enter, probed.exit, probing)
    if defaults:
        wrapper.__defaults__ = defaults
    return wrapper


@types.coroutine
def _steps(
    probed: _core.Probed, target: Any, awaits: bool, call: int, first: bool = True
) -> Generator[Any, Any, Any]:
    """`yield from target`, reporting each step. `target` may be one item of an async generator."""
    advance, argument = target.send, None
    while True:
        probed.begin_step(call, first)
        first = False
        try:
            held = [advance(argument)]
        except StopIteration as stop:
            probed.end_step(call, None if call == id(target) else False)
            return stop.value
        except BaseException:
            probed.end_step(call, None)
            raise
        finally:
            argument = None  # Neither it nor the value yielded is ours to keep alive.
        probed.end_step(call, awaits)
        try:
            advance, argument = target.send, (yield held.pop())
        except GeneratorExit:
            probed.begin_step(call, False)
            try:
                target.close()
            finally:
                probed.end_step(call, None)
            raise
        except BaseException as error:
            advance, argument = target.throw, error


def _generator(function: Function, probed: _core.Probed, awaits: bool) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        target = function(*args, **kwargs)
        del args, kwargs
        return (yield from _steps(probed, target, awaits, id(target)) if probing else target)

    return wrapper


def _coroutine(function: Function, probed: _core.Probed) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        target = function(*args, **kwargs)
        del args, kwargs
        return await (_steps(probed, target, True, id(target)) if probing else target)

    return wrapper


def _leave_to_wrapper(target: object) -> None:
    pass


def _async_generator(function: Function, probed: _core.Probed) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        target = function(*args, **kwargs)
        del args, kwargs
        # The event loop finalizes this wrapper, which closes the target. It must not do so too.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, _leave_to_wrapper)
        item, first = target.asend(None), True
        sys.set_asyncgen_hooks(*hooks)
        while True:
            try:
                held = [await (_steps(probed, item, True, id(target), first) if probing else item)]
            except StopAsyncIteration:
                return
            first = False
            try:
                item = target.asend((yield held.pop()))
            except BaseException as error:
                item = target.athrow(error)

    return wrapper
