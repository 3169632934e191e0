"""The Markdown pages of the project, and a parser for their fenced code blocks."""

import re

from tests.support.processes import ROOT

README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_code_blocks(page, language):
    blocks = CODE_BLOCK.findall(page.read_text(encoding="utf-8"))
    return [code for block_language, code in blocks if block_language == language]


def read_commands(page, language):
    """Return the commands in the page's shell blocks, with continuation lines joined."""
    return "".join(read_code_blocks(page, language)).replace("\\\n", " ").splitlines()


def read_prose(page):
    """Return the page without its code blocks."""
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))
