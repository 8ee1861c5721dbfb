"""Finds the code of a framework's functions, for a budget that begins after they were imported."""

import sys
from types import CodeType, FunctionType


def imported_code(module: str, qualname: str) -> list[CodeType]:
    """That of the function or the one round it, of what that wraps, and of all inside them."""
    found: object = sys.modules.get(module)
    for name in qualname.partition(".<locals>")[0].split("."):
        found = getattr(found, "__dict__", {}).get(name)
    codes: list[CodeType] = []
    while isinstance(found, FunctionType) and found.__code__ not in codes:
        codes.append(found.__code__)
        found = found.__dict__.get("__wrapped__")
    return codes + [it for code in codes for it in code.co_consts if isinstance(it, CodeType)]
