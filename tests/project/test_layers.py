"""The check on imports passes here, and would notice a circle or an import that points up."""

import sys

from helpers import ROOT, execute, write

CHECK = [sys.executable, ROOT / "tools" / "check_imports.py"]


def test_imports_point_one_way():
    assert execute(*CHECK).stderr == ""


def test_a_circle_is_seen_through_re_exports_and_inline_modules(folder):
    write("src/lib.rs", "mod listener; mod agent;")
    write("src/listener/mod.rs", "mod wall; pub use wall::Wall;")
    write("src/listener/wall.rs", "mod a { fn f() { super::super::super::agent::rows::g(); } }")
    write("src/agent/mod.rs", "pub mod rows;")
    write("src/agent/rows.rs", "use crate::{listener::{Wall as W}, Other}; // super::a")
    write("yappi_rs/a.py", "from . import b"), write("yappi_rs/b.py", "from .a import x")
    assert execute(*CHECK, folder, status=1).stderr.splitlines() == [
        "these import each other: src/agent/rows.rs, src/listener/wall.rs",
        "these import each other: yappi_rs/a.py, yappi_rs/b.py",
        "src/listener/wall.rs imports src/agent/rows.rs, which is in a higher layer",
    ]
