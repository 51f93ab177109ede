"""The examples in README.md and docs/, so that tests can run what a reader is shown."""

import re

from .environment import REPOSITORY

_PART = re.compile(r"^```(?P<language>\w*)\n(?P<code>.*?)^```$|^(?P<level>#+) (?P<title>[^\n]+)$", re.M | re.S)


def _parts(page):
    return _PART.finditer((REPOSITORY / page).read_text())


def headings(page):
    """The titles in `page`, which is a path from the top of the repository."""
    return [part["title"] for part in _parts(page) if part["title"]]


def blocks(page, heading, language):
    """The fenced blocks in this language under `heading` and its subheadings, in order. Fails if there is none."""
    found, level = [], None
    for part in _parts(page):
        if level is None:
            level = part["level"] if part["title"] == heading else None
        elif part["title"] and len(part["level"]) <= len(level):
            break
        elif part["language"] == language:
            found.append(part["code"])
    assert found, f"{page} has no {language} block under {heading!r}"
    return found


def relocated(text, places):
    """`text` with each key of `places`, such as "/mnt/outbox", replaced by its value wherever it begins a word."""
    choices = "|".join(re.escape(place) for place in sorted(places, key=len, reverse=True))
    return re.sub(rf"(?<![\w./])(?:{choices})(?!\w)", lambda match: str(places[match[0]]), text)
