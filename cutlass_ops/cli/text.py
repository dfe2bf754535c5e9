"""Shows text that came from a user or a file as text."""


def printable(text: str) -> str:
    """The text on one line, with an escape sequence in place of each character that a terminal would act on."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def shortened(text: str, longest: int = 200) -> str:
    """The text made printable, and cut to about `longest` characters."""
    text = printable(text)
    return text if len(text) <= longest else f"{text[:longest]}..."
