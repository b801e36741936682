"""Users' text on its way to a terminal. It imports nothing, so that any command can use it."""


def printable(text: str) -> str:
    """Names and quoted contents must not drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
