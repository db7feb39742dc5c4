"""The code blocks of the manual."""

import re

from tests.servers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
        exec(compile(source, str(page), "exec"), names)
    finally:
        names["client"].close()
