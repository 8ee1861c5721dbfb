"""What the wheel says of the crates in it is up to date."""

from helpers import ROOT, execute, tool


def test_every_crate_that_is_compiled_in_has_its_licence():
    options = "--locked --features python --edges normal,no-proc-macro --prefix none"
    tree = execute(tool("cargo"), "tree", *options.split(), cwd=ROOT).stdout
    _, *crates = (line.split()[:2] for line in tree.splitlines())
    text = (ROOT / "THIRD-PARTY-LICENSES").read_text("utf-8")
    assert len(crates) > 20
    assert [name for name, version in crates if f"\n{name} {version[1:]} (" not in text] == []
