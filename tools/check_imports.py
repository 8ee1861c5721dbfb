"""Fails if files import each other in a circle, or if an import points up the extension's layers.

Cargo keeps the crates themselves in order.

python tools/check_imports.py [PROJECT FOLDER]
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Graph = dict[str, set[str]]
Module = tuple[str, ...]

# Top to bottom. A file may import from its own layer and from those after it.
LAYERS = [
    "src/bindings",
    "src/client",
    "src/agent",
    "src/listener",
    "src/pacing",
    "src/background",
    "src/hook/control",
    "src/hook/sources",
    "src/hook/events",
    "src/hook/attribution",
    "src/hook/state",
    "src/hook/tables",
    "src/hook/cpython",
]

ALLOWED_CIRCLES = [
    # A row's `children` is a collection of rows.
    {"yappi_rs/_yappi/rows.py", "yappi_rs/_yappi/stats.py"},
]

TOKEN = re.compile(r"""//.*|"(?:\\[\s\S]|[^"\\])*"|r\#".*?"\#|'(?:\\.|[^'\\])'|(\w+|::|[{};,*])""")


def use_tree(tokens: list[str], prefix: Module = ()) -> Iterator[tuple[Module, str]]:
    """Consumes one tree of a `use`, and gives each path with the name that it gets."""
    while tokens[0] not in ("{", "}", ",", ";", "as"):
        word = tokens.pop(0)
        prefix += () if word in ("::", "self") else (word,)
    if tokens[0] == "{":
        while tokens.pop(0) != "}":
            if tokens[0] != "}":
                yield from use_tree(tokens, prefix)
    elif tokens[0] == "as":
        yield prefix, tokens[1]
        del tokens[:2]
    else:
        yield prefix, prefix[-1]


class Crate:
    def __init__(self, root: Path, folder: Path) -> None:
        self.files: dict[Module, str] = {}
        # Each path is kept with the module, perhaps an inline one, that it is written in.
        self.mentions: list[tuple[str, Module, Module]] = []
        self.exports: dict[Module, list[tuple[Module, Module]]] = {}
        for file in sorted(folder.rglob("*.rs")):
            parts = file.relative_to(folder).with_suffix("").parts
            module = parts[:-1] if parts[-1] in ("mod", "lib") else parts
            self.files[module] = file.relative_to(root).as_posix()
            if "tests" not in parts:
                self.scan(module, file.read_text("utf-8").partition("#[cfg(test)]\nmod tests {")[0])

    def scan(self, module: Module, source: str) -> None:
        file, tokens = self.files[module], [word for word in TOKEN.findall(source) if word]
        nesting, before = [module], ["", ""]
        while tokens:
            word, here = tokens.pop(0), nesting[-1]
            if word == "{":
                nesting.append((*here, before[1]) if before[0] == "mod" else here)
            elif word == "}":
                nesting.pop()
            elif word == "use" and "::" in tokens[:3]:
                for path, name in list(use_tree(tokens)):
                    if "pub" in before:
                        self.exports.setdefault((*here, name), []).append((here, path))
                    else:
                        self.mentions.append((file, here, path))
            elif tokens[:1] == ["::"]:
                path = (word,)
                while tokens[0] == "::" and tokens[1].isidentifier():
                    path += (tokens[1],)
                    del tokens[:2]
                self.mentions.append((file, here, path))
            before = [before[1], word]

    def definers(self, here: Module, path: Module) -> set[str]:
        """The files that define what `path` names, seen through any re-exports."""
        if path[0] not in ("crate", "super") and (*here, path[0]) not in self.files:
            return set()
        for word in path:
            inner = {"crate": (), "super": here[:-1]}.get(word, (*here, word))
            if inner in self.exports and inner not in self.files:
                found = {file for it in self.exports[inner] for file in self.definers(*it)}
                if found:
                    return found
            here = inner
        while here not in self.files:
            here = here[:-1]
        return {self.files[here]}

    def graph(self) -> Graph:
        graph: Graph = {file: set() for file in self.files.values()}
        for file, here, path in self.mentions:
            graph[file] |= self.definers(here, path) - {file}
        return graph


def python_graph(root: Path) -> Graph:
    def named(module: Path) -> set[str]:
        file = module.with_suffix(".py")
        return {file.relative_to(root).as_posix()} if file.exists() else set()

    graph: Graph = {}
    for file in sorted((root / "yappi_rs").rglob("*.py")):
        imports = graph.setdefault(file.relative_to(root).as_posix(), set())
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                module = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for name in node.names:
                    found = named(module / name.name) or named(module)
                    imports |= found or (named(module / "__init__") if node.module else set())
    return graph


def circles(graph: Graph) -> list[set[str]]:
    reach = {file: set(imports) for file, imports in graph.items()}
    for middle in graph:
        for reached in reach.values():
            if middle in reached:
                reached |= reach[middle]
    found = {frozenset(it for it in reach[file] if file in reach[it]) for file in graph}
    return [set(circle) for circle in sorted(found, key=sorted) if len(circle) > 1]


def layer(file: str) -> int | None:
    return next(
        (at for at, name in enumerate(LAYERS) if file.startswith((f"{name}/", f"{name}."))), None
    )


def problems(root: Path) -> Iterator[str]:
    graph = python_graph(root)
    for folder in root / "src", *root.glob("crates/*/src"):
        graph |= Crate(root, folder).graph()
    for circle in circles(graph):
        if circle not in ALLOWED_CIRCLES:
            yield f"these import each other: {', '.join(sorted(circle))}"
    for file, imports in graph.items():
        for imported in sorted(imports):
            ours, theirs = layer(file), layer(imported)
            if ours is not None and theirs is not None and theirs < ours:
                yield f"{file} imports {imported}, which is in a higher layer"


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    sys.exit("\n".join(problems(folder)) or None)
