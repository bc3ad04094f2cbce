"""The code in the docs runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("plugins/*/README.md"))]
BLOCK = re.compile(r"^(?:`(?P<file>[\w./]+)`:\n\n)?```(?P<language>\w+)\n(?P<code>.*?)^```", re.MULTILINE | re.DOTALL)


def python(*arguments, cwd, **variables):
    environment = os.environ | {"MPLBACKEND": "agg"} | variables
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def script(page):
    blocks = BLOCK.finditer(page.read_text("utf-8"))
    return "\n".join(block["code"] for block in blocks if block["language"] == "python" and not block["file"])


@pytest.mark.parametrize("page", [page for page in PAGES if script(page)], ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_blocks_run_in_order(page, tmp_path):
    python("-c", script(page), cwd=tmp_path)


def test_the_tutorial_ends_in_an_installed_and_tested_plugin(tmp_path):
    for block in BLOCK.finditer((ROOT / "docs" / "tutorial.md").read_text("utf-8")):
        if block["file"]:
            (tmp_path / block["file"]).write_text(block["code"])
    python(
        "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", "site", ".", cwd=tmp_path
    )
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    assert "2 passed" in python("-m", "pytest", "-q", "test_itakura.py", cwd=tmp_path, PYTHONPATH=path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
