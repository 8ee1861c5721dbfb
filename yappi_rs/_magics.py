"""`%yrs` and `%%yrs`, for IPython."""

import argparse
import ast
import inspect
import re
import shlex
import warnings
from types import CodeType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import needs_local_scope, no_var_expand
from IPython.display import display

from . import _core, _recording
from ._output import emit
from ._profile import Profile, question

_OPTIONS = re.compile(r"(\s*(-o\s+\w+|--timeline[\s=]+\S+|--[a-z][a-z-]*)(?=\s|$))*")
# What IPython turns a use of the magic into.
_CALL = re.compile(r"get_ipython\(\)\.run_(?:line|cell)_magic\('yrs', (.*)\)$")
_VALUE = "_yrs_value"


def _parse(words: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-o", dest="name")
    parser.add_argument("--timeline", type=lambda text: _core.nanoseconds(text) / 1e9)
    for switch in "--builtins", "--light":
        parser.add_argument(switch, action="store_true")
    try:
        options, unknown = parser.parse_known_args(shlex.split(words))
    except (argparse.ArgumentError, _core.YappiError) as error:
        raise UsageError(str(error)) from None
    if unknown:
        raise UsageError(f"{unknown[0]} is not one of -o, --builtins, --light and --timeline")
    return options


def _is_silenced(last: ast.Expr, source: str) -> bool:
    line = source.encode().splitlines()[(last.end_lineno or 0) - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")


def _keeping_value(cell: ast.Module, source: str) -> ast.Module:
    """Has a last expression with no semicolon after it leave its value in a global."""
    if cell.body and isinstance(last := cell.body[-1], ast.Expr) and not _is_silenced(last, source):
        kept = ast.Assign([ast.Name(_VALUE, ast.Store())], last.value)
        cell.body[-1:] = [ast.copy_location(it, last) for it in (ast.Global([_VALUE]), kept)]
    return ast.fix_missing_locations(cell)


class _Use:
    """One use of the magic. As a `with` block, it records."""

    def __init__(
        self, shell: Any, line: str, cell: str | None = None, local_ns: Any = None
    ) -> None:
        words = (_OPTIONS.match(line) or [""])[0]
        self.shell, self.options, statement = shell, _parse(words), line[len(words) :].strip()
        if bool(statement) == (cell is not None):
            raise UsageError("write `%yrs [options] statement`, or `%%yrs [options]` above a cell")
        source = shell.transform_cell(cell or statement)
        name = shell.compile.cache(source, shell.execution_count)
        flags = shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree = compile(source, name, "exec", flags | ast.PyCF_ONLY_AST)
        self.code: CodeType = compile(_keeping_value(tree, source), name, "exec", flags)
        self.awaits = bool(self.code.co_flags & inspect.CO_COROUTINE)
        self.variables = shell.user_global_ns, shell.user_ns if local_ns is None else local_ns
        self.shown: Profile | None = None

    def __enter__(self) -> None:
        it = self.options
        self.subscription = _core.Subscription(
            _recording.request(it.builtins, light=it.light, timeline=it.timeline)
        )

    def __exit__(self, *_: object) -> None:
        """A cell that had to be interrupted is worth a look too."""
        self.subscription.stop()
        profile = Profile(self.subscription.read(False))
        self.subscription.close()
        asked = question("findings", omits_commands=True)
        emit(None, lambda style: profile._data.answer(asked, style))
        if self.options.name:
            self.shell.user_ns[self.options.name] = profile
        else:
            self.shown = profile

    def result(self) -> object:
        """The code's value, with the report above it. Code that has none gives the profile."""
        value = self.variables[0].pop(_VALUE, None)
        if value is not None and self.shown is not None:
            display(self.shown)  # type: ignore[no-untyped-call]
        return self.shown if value is None else value

    def run(self) -> object:
        with self:
            exec(self.code, *self.variables)
        return self.result()

    async def run_awaiting(self) -> object:
        with self:
            await eval(self.code, *self.variables)
        return self.result()


def register(shell: Any) -> None:
    def yrs(line: str, cell: str | None = None, local_ns: Any = None) -> object:
        """Profile a statement or a cell. Prints the findings, shows the report and gives the value.

        %yrs [options] statement
        %%yrs [options]

        -o NAME          put the profile in this variable instead of showing it
        --builtins       give functions written in C their own rows
        --light          stop timing functions that prove frequent and tiny
        --timeline TIME  keep each call, step and wait this long, such as 1ms
        """
        use = _Use(shell, line, cell, local_ns)
        return use.run_awaiting() if use.awaits else use.run()

    def with_await(call: re.Match[str]) -> str:
        try:
            with warnings.catch_warnings(action="ignore"):
                awaits = _Use(shell, *ast.literal_eval(f"({call[1]},)")).awaits
        except (SyntaxError, UsageError, ValueError):
            return call[0]  # The magic will say what is wrong.
        return f"await {call[0]}" if awaits else call[0]

    def await_uses(lines: list[str]) -> list[str]:
        """A magic cannot wait for the shell's own event loop, so the cell round it has to."""
        return [_CALL.sub(with_await, line) for line in lines]

    shell.register_magic_function(needs_local_scope(no_var_expand(yrs)), magic_kind="line_cell")
    transformers = shell.input_transformers_post
    # The extension may be loaded again.
    transformers[:] = [it for it in transformers if getattr(it, "__module__", None) != __name__]
    transformers.append(await_uses)
