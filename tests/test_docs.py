import re
import shlex
import subprocess

import pytest

from tests import docs
from tests.servers import GRADWIRE, environment

COMMANDS = [
    line
    for page in docs.PAGES
    for block in docs.blocks(page, "sh")
    for line in block.replace("\\\n", "").splitlines()
    if line.startswith(("gradwire run", "gradwire info", "gradwire load"))
]


@pytest.mark.parametrize(
    "page", docs.pages_with_python(frameworks=False), ids=lambda page: page.name
)
def test_python_blocks_run(server, page):
    docs.run_python(page, server)


@pytest.mark.parametrize("line", COMMANDS)
def test_commands_run(server, line, tmp_path):
    arguments = shlex.split(line.replace("127.0.0.1:50051", server.address), comments=True)[1:]
    assert subprocess.check_output([*GRADWIRE, *arguments], cwd=tmp_path, env=environment())


@pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
