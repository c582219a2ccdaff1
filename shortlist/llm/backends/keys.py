"""Which key may go to which server."""

import os
from typing import Any

from shortlist.errors import JobStopped, ShortlistError, option_name
from shortlist.llm.options import check_url

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_KEY = "OPENAI_API_KEY"
# The SDK insists on a key, also for a server that wants none.
NO_KEY = "EMPTY"


def openai_home() -> str:
    """The one server that OPENAI_API_KEY is meant for."""
    url = os.environ.get("OPENAI_BASE_URL", "").strip() or OPENAI_URL
    check_url(url, "OPENAI_BASE_URL")
    return url.rstrip("/")


class Credentials:
    """The key for one server, read from the environment at once and checked when first needed."""

    def __init__(self, kind: str, url: str, api_key_env: str | None) -> None:
        self.is_home = kind == "openai" and url == openai_home()
        if api_key_env == OPENAI_KEY and not self.is_home:
            raise ShortlistError(
                f"{OPENAI_KEY} is not sent to {url}. Put that server's key in another variable, "
                "or use openai:MODEL with OPENAI_BASE_URL set to it."
            )
        usual = OPENAI_KEY if self.is_home else "VLLM_API_KEY" if kind == "vllm" else None
        variable = api_key_env or usual
        self._required = api_key_env is not None or url == OPENAI_URL
        self._key = os.environ.get(variable or "", "").strip()
        # What a user gave as a variable's name is quoted only if it looks like one, not like a key.
        option = option_name("api_key_env")
        shown = variable if (variable or "").isupper() else f"that {option} names"
        self.advice = (
            f"{'Check' if self._key else 'Set'} the environment variable {shown}."
            if variable
            else f"No key was sent, since {OPENAI_KEY} is not meant for {url}. Put its key in an "
            f"environment variable, and name that in {option}."
        )

    def key(self) -> str:
        if self._required and not self._key:
            raise JobStopped(f"There is no API key. {self.advice}")
        if not (self._key.isascii() and self._key.isprintable()):
            raise JobStopped(f"The API key holds characters that no key has. {self.advice}")
        return self._key or NO_KEY

    def confine(self, client: Any) -> None:
        """Take from an OpenAI client what it read from the environment for another server."""
        if not self.is_home:
            client.organization = client.project = client.admin_api_key = None
            # OPENAI_CUSTOM_HEADERS, which the SDK has no switch for.
            client._custom_headers = {}
