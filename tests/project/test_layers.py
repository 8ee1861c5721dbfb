"""The check on imports passes here, and would notice a circle or an import that points up."""

import sys

from helpers import ROOT, execute, write

CHECK = [sys.executable, ROOT / "tools" / "check_imports.py"]


def test_imports_point_one_way():
    assert execute(*CHECK).stderr == ""


def test_a_circle_is_seen_through_re_exports_and_inline_modules(folder):
    write("src/lib.rs", "mod clock; mod profile;")
    write("src/clock/mod.rs", "mod wall; pub use wall::Wall;")
    write("src/clock/wall.rs", "mod inner { fn f() { super::super::super::profile::rows::g(); } }")
    write("src/profile/mod.rs", "pub mod rows;")
    write("src/profile/rows.rs", "use crate::{clock::{Wall as W}, Other}; // super::mod")
    write("yappi_rs/a.py", "from . import b"), write("yappi_rs/b.py", "from .a import x")
    assert execute(*CHECK, folder, status=1).stderr.splitlines() == [
        "these import each other: src/clock/wall.rs, src/profile/rows.rs",
        "these import each other: yappi_rs/a.py, yappi_rs/b.py",
        "src/clock/wall.rs imports src/profile/rows.rs, which is in a higher layer",
    ]
