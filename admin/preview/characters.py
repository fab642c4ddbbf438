"""Names the characters that come along when YAML is copied from a web page, a chat or a word processor."""

import unicodedata

_QUOTES = "\u2018\u2019\u201c\u201d"
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"


def odd_character(text: str) -> str | None:
    """The first character that looks like a plain one or like none, and what to do about it."""
    for character in "" if text.isascii() else text:
        code, category = f"U+{ord(character):04X}", unicodedata.category(character)
        if character in "\u00a0\u202f\u2007":
            return f"a non-breaking space ({code}): replace it with a plain space, or remove it"
        if category == "Zs" and character != " ":
            return f"an unusual space ({code}): replace it with a plain space, or remove it"
        if category == "Cf":
            return f"an invisible character ({code}): remove it"
        if character in _QUOTES:
            return f"a curly quote ({code}): replace it with a straight one"
        if character in _DASHES:
            return f"a typographic dash ({code}): replace it with a plain hyphen"
    return None


def fault_in(line: str) -> str | None:
    """What may be why a parser stopped at this line."""
    if "\t" in line[: len(line) - len(line.lstrip(" \t-"))]:
        return "a tab in its indentation: YAML takes only spaces there"
    return odd_character(line.partition(" #")[0])
