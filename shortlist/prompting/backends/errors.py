"""What a server's error means for the row and for the job."""

import os
import re
from collections.abc import Iterable

_LONGEST_MESSAGE = 400
# A shorter value is a stand-in such as EMPTY, and hiding it would garble ordinary words.
_SHORTEST_KEY = 8


def redact(message: str, keys: Iterable[str] = ()) -> str:
    """One printable line of someone else's message, without any key that it echoes."""
    secret_name = re.compile("API_?KEY|ADMIN_KEY|TOKEN$|SECRET", re.IGNORECASE)
    ambient = [value.strip() for name, value in os.environ.items() if secret_name.search(name)]
    message = hide(message, [*keys, *ambient])
    message = re.sub(r"\bsk-[\w*.-]{4,}|(?<=Bearer )\S+", "[key]", message)
    line = " ".join("".join(c if c.isprintable() else " " for c in message).split())
    return line[:_LONGEST_MESSAGE].rstrip(".")


def hide(text: str, keys: Iterable[str]) -> str:
    for key in keys:
        if len(key) >= _SHORTEST_KEY:
            text = text.replace(key, "[key]")
    return text
