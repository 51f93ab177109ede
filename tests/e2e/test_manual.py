"""The README and docs/: their links, and the tests that they name."""

import fnmatch
import re

from harness.environment import REPOSITORY
from harness.manual import headings

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
INTERNALS = REPOSITORY / "docs/internals"


def anchors(page):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings(page)}


def named_tests(page):
    """The words that look like a pytest function or file, or like Suite.Name of GoogleTest."""
    return re.findall(r"\btest_[\w*]+(?:\.py)?|(?<=`)[A-Z][a-z]\w*\.[A-Z*][\w*]*(?=`)", page.read_text())


def existing_tests():
    names = set()
    for path in (REPOSITORY / "tests/e2e").glob("test_*.py"):
        names |= {path.name, *re.findall(r"^def (test_\w+)", path.read_text(), re.M)}
    for path in (REPOSITORY / "tests").rglob("*_test.cc"):
        names |= {".".join(test) for test in re.findall(r"^TEST(?:_[FP])?\((\w+),\s*(\w+)\)", path.read_text(), re.M)}
    return names


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or anchor and anchor not in anchors(target):
                broken.append(f"{page.relative_to(REPOSITORY)}: {link}")
    assert not broken, "\n".join(broken)


def test_only_the_internals_name_tests():
    assert [(page.name, name) for page in PAGES if INTERNALS not in page.parents for name in named_tests(page)] == []


def test_every_test_in_the_evidence_exists():
    named, existing = named_tests(INTERNALS / "evidence.md"), existing_tests()
    assert named and [name for name in named if not fnmatch.filter(existing, name)] == []
