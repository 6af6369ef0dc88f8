"""The pages' examples work: `sh`, `python` and `toml` blocks run, and `shell` blocks parse."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from knnscore.commands.arguments import parse
from knnscore.transforms.beam_options import parse_options

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    text = page.read_text().replace("\\\n", " ")
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def carry_out(work, line):
    program, *arguments = shlex.split(line)
    if program == "knnscore":
        run = work.cli(shlex.join(arguments))
        assert run.status == 0, f"{line}\n{run.stderr}"
    elif program == "cd":
        os.chdir(*arguments)
    else:
        subprocess.run([sys.executable if program == "python" else program, *arguments], check=True)


@pytest.mark.parametrize(
    ("pages", "result"),
    [
        (["README.md"], "valuations/manifest.json"),
        (
            ["docs/tutorial.md", "docs/quality.md", "docs/models.md"],
            "scores/2027-01-02/manifest.json",
        ),
        (["docs/python.md"], "out/manifest.json"),
    ],
)
def test_examples_run_in_order(work, pages, result):
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("data", "output"))
    carry_out(work, "python examples/house_prices/make_data.py")
    names = {}
    for language, text in (block for page in pages for block in blocks(ROOT / page)):
        if language == "toml":
            Path(text.split()[1]).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "sh":
            for line in text.splitlines():
                carry_out(work, line)
    assert Path(result).exists()


def test_commands_for_other_machines_have_only_known_options():
    texts = (text for page in PAGES for language, text in blocks(page) if language == "shell")
    commands = [line for text in texts for line in text.splitlines() if line.startswith("knnscore")]
    assert commands
    for command in commands:
        parse_options({}, parse(shlex.split(command)[1:]).beam_flags)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, section in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if section:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert section in [heading.lower().replace(" ", "-") for heading in headings]


def test_options_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts/options_page.py"))
    assert script["PAGE"].read_text() == script["render"](), "Run scripts/options_page.py"
