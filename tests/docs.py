"""The code blocks of the manual."""

import contextlib
import re
import runpy
import shlex
import sys
import tempfile
from unittest import mock

from harness.servers import ROOT
from tests.servers import forget_everything, run_gradwire


def pages_of(tree):
    return [tree / "README.md", *sorted((tree / "docs").glob("*.md"))]


PAGES = pages_of(ROOT)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with_python(frameworks):
    """The pages whose Python needs a framework, or else those whose Python needs none."""
    code = {page: "".join(blocks(page, "python")) for page in PAGES}
    return [
        p
        for p in PAGES
        if code[p] and bool(re.search("import (torch|jax|tensorflow)", code[p])) == frameworks
    ]


def run_python(page, server):
    """A page's blocks are one program."""
    source, names = "\n".join(blocks(page, "python")).replace("127.0.0.1:50051", server.address), {}
    try:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_model(folder)
            exec(compile(source, str(page), "exec"), names)
    finally:
        names["client"].close()
        with server.client() as client:
            forget_everything(client)


def write_model(folder):
    with contextlib.chdir(folder), mock.patch.object(sys, "argv", ["xor_model.py"]):
        runpy.run_path(str(ROOT / "examples" / "xor_model.py"))


def commands(pages, starts=("run", "info", "load --address")):
    return [
        line
        for page in pages
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", "").splitlines()
        if line.startswith(tuple(f"gradwire {start}" for start in starts))
    ]


def run_command(line, server, folder):
    arguments = shlex.split(line.replace("127.0.0.1:50051", server.address), comments=True)[1:]
    done = run_gradwire(*arguments, cwd=folder)
    assert done.returncode == 0 and done.stdout, done.stderr
