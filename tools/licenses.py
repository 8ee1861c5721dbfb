"""Rewrites THIRD-PARTY-LICENSES. Needs `cargo install --locked cargo-bundle-licenses`."""

import json
import subprocess
from collections import defaultdict

from environment import ROOT

INTRODUCTION = """\
yappi_rs is under the MIT licence; see LICENSE. Its compiled module is built from the Rust crates
below, on one platform or another. tools/licenses.py wrote this file from their packages.
"""
NO_TEXT = """\
These offer a choice of licences, and their packages have no copy of any. They are used under the
Apache License 2.0, whose text is in this file."""


def crates() -> list[tuple[str, str]]:
    """Each one's heading, with the text of a licence that it is used under."""
    command = "cargo bundle-licenses --prefer MIT --format json"
    bundle = json.loads(subprocess.check_output(command.split(), cwd=ROOT))
    return [
        (f"{it['package_name']} {it['package_version']} ({it['repository']})", license["text"])
        for it in bundle["third_party_libraries"]
        if not it["package_name"].startswith("yrs_")
        for license in it["licenses"]
    ]


def main() -> None:
    by_text = defaultdict(list)
    for heading, text in crates():
        text = "\n".join(line.rstrip() for line in text.strip("\r\n").splitlines())
        by_text[NO_TEXT if text == "NOT FOUND" else text].append(heading)
    sections = ["\n".join(["=" * 100, *names, "", text, ""]) for text, names in by_text.items()]
    (ROOT / "THIRD-PARTY-LICENSES").write_text("\n".join([INTRODUCTION, *sections]), "utf-8")


if __name__ == "__main__":
    main()
