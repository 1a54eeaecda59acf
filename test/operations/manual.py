"""The manual's pages, and their parts."""

import re

from support import SOURCE

PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").glob("*.md"))]


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def spans_of(page):
    """What the prose has in backquotes."""
    return re.findall(r"`([^`]+)`", prose_of(page))


def blocks_of(page, section, language):
    text = (SOURCE / page).read_text()
    if section:
        text = text.split(f"## {section}\n")[1].partition("\n## ")[0]
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", text, re.S | re.M)
