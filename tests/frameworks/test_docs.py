import pytest

from tests import docs


@pytest.mark.parametrize(
    "page", docs.pages_with_python(frameworks=True), ids=lambda page: page.name
)
def test_python_blocks_run(server, page):
    docs.run_python(page, server)
