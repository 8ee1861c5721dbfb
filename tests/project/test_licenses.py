"""What the wheel says of the crates in it is up to date."""

from helpers import ROOT, execute, tool


def test_every_crate_that_is_compiled_in_has_its_licence():
    options = "--locked --edges normal,no-proc-macro --prefix none"
    tree = execute(tool("cargo"), "tree", *options.split(), cwd=ROOT).stdout
    crates = [line.split()[:2] for line in tree.splitlines() if str(ROOT) not in line]
    text = (ROOT / "THIRD-PARTY-LICENSES").read_text("utf-8")
    assert len(crates) > 20
    assert [name for name, version in crates if f"\n{name} {version[1:]} (" not in text] == []
