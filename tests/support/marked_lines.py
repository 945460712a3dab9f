"""The lines of a test's program that a comment marks."""

import re


def marked_lines(path):
    """By the comment's text."""
    found = (re.search(r"\S +(?://|#) (.+)$", line) for line in path.read_text().splitlines())
    return {match[1]: number for number, match in enumerate(found, 1) if match}
