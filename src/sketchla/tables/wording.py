"""Text from a file, made fit for a message."""


def printable(text: str) -> str:
    """Spell out control characters, so that a file's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    """Quote a name or a value from a file, cut to a length that suits a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
