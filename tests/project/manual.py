"""Reads the manual's pages, and runs their shell blocks as a user would."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from helpers import ROOT, launcher, tool

PAGES = {it.name: it.read_text("utf-8") for it in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n", re.M | re.S)


def blocks(text, language):
    return [body for name, body in BLOCK.findall(text) if name == language]


def pages_with(language):
    return sorted(name for name, text in PAGES.items() if blocks(text, language))


def sections(text):
    parts = re.split(r"^## (.*)\n", text, flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def anchors(text):
    headings = re.findall("^#+ (.*)", BLOCK.sub("", text), re.M)
    return [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


def inline_code(text):
    return re.findall("`([^`]+)`", BLOCK.sub("", text))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_in_shell(script):
    """What it prints. pip has no index, so it only checks that its packages are installed."""
    for packages in re.findall("^pip install (.*)", script, re.M):
        for name in packages.split():
            launcher(name)
    if "curl " in script:
        tool("curl")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PIP_NO_INDEX": "1"}
    command = [tool("bash"), "-ec", script.replace("8000", str(free_port())) + "wait"]
    # A pipe would stay open for as long as any server that a failing script leaves behind.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        shell = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            status = shell.wait(timeout=150)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        printed = output.read()
    assert status == 0, printed
    assert "ProfilerWarning" not in printed and "Traceback" not in printed, printed
    return printed


def without_times(text):
    """Times and shares differ between runs. Counts and line numbers do not."""
    return re.sub(r"[\d.,]+( [num]?s\b|%)", "#", text)
