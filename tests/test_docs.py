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


def test_the_commands_for_onnx_run_in_order(server, owner, tmp_path):
    docs.write_model(tmp_path)
    lines = docs.commands(docs.PAGES, ["grad", "publish", "call", "load --function", "export"])
    assert lines[0] in docs.blocks(docs.PAGES[0], "sh")[1]
    for line in dict.fromkeys(lines):
        docs.run_command(line, server, tmp_path)
    assert sorted(x.name for x in tmp_path.iterdir()) == [
        "gradients.npz",
        "trained.onnx",
        "xor.onnx",
    ]
