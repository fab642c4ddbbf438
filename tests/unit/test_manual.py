"""The manual's links lead somewhere, and its reference is the command's own."""

import re

import pytest

from tests.support.process import ROOT
from tests.support.reference import reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_command_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text() == reference(), (
        "python -m tests.support.reference > docs/commands.md"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text(), "the README does not list it"
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^-\w]", "", heading.lower().replace(" ", "-")) for heading in headings]
