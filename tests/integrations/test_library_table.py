"""Every name in the table of libraries is in the installed library."""

import fnmatch
import importlib.util
import sys
import types
from pathlib import Path

import pytest

from yappi_rs import _core

# Names that only some of the supported Pythons have, and whether this one should.
EXPECTED = {
    ("asyncio", "asyncio.tasks:_ensure_future"): sys.version_info < (3, 12),
    ("concurrent", "WorkerContext.run"): sys.version_info >= (3, 14),
    **{
        ("concurrent", name): sys.version_info >= (3, 14)
        for name in ("*.get", "*.put", "*.put_nowait")
    },
}


def functions_in(package):
    """Each as its module and qualified name. Nothing is imported."""
    if not (spec := importlib.util.find_spec(package)):
        pytest.skip(f"{package} is not installed")
    start = Path(spec.origin)
    root = start.parent.parent if spec.submodule_search_locations else start.parent
    for file in start.parent.rglob("*.py") if spec.submodule_search_locations else [start]:
        module = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        if {"test", "tests", "_tests", "testing", "contrib"} & set(module.split(".")):
            continue
        codes = [compile(file.read_bytes(), file, "exec")]
        while codes:
            code = codes.pop()
            codes += [it for it in code.co_consts if isinstance(it, types.CodeType)]
            yield f"{module}:{code.co_qualname}"


@pytest.mark.parametrize("package", _core.library_names())
def test_every_name_exists(package):
    names, functions = _core.library_names()[package], list(functions_in(package))
    found = {
        name: bool(fnmatch.filter(functions, name if ":" in name else f"*:{name}"))
        for name in names
    }
    assert functions and found == {name: EXPECTED.get((package, name), True) for name in names}
