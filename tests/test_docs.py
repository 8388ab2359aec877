"""Each page's Python blocks run in order, as one program, beside the files that the page shows."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def program_of(page):
    blocks = BLOCK.findall(page.read_text())
    return "\n".join(code for kind, info, code in blocks if kind == "python" and not info)


@pytest.mark.parametrize("page", list(filter(program_of, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path):
    for _, info, code in BLOCK.findall(page.read_text()):
        if title := re.search(r'title="(.+)"', info):
            (tmp_path / title[1]).write_text(code)
    (tmp_path / "page.py").write_text(program_of(page))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
