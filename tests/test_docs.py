import re

import pytest

from tests import docs


@pytest.mark.parametrize(
    "page", docs.pages_with_python(frameworks=False), ids=lambda page: page.name
)
def test_python_blocks_run(server, page):
    docs.run_python(page, server)


@pytest.mark.parametrize("line", docs.commands(docs.PAGES))
def test_commands_run(server, line, tmp_path):
    docs.run_command(line, server, tmp_path)


@pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
