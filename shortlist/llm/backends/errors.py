"""What a server's error means for the row and for the job."""

import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from shortlist.errors import JobStopped
from shortlist.llm.backends.base import SHORTEST_KEY, RequestFailed, redact

_NO_MONEY = (
    "insufficient_quota|credit_balance_exhausted|usage_limit_exceeded|spend_limit_exceeded"
    "|billing_not_active|billing_hard_limit|credit balance is too low"
)
_BAD_KEY = "invalid_api_key|api_key_invalid|api key not valid|pass a valid api key"
_ROW_FAILURES = {
    "too_long": "context[ _](length|size|window)|maximum (model|prompt) length|too many tokens"
    "|string_above_max_length|too long|input token count|request too large",
    "refused": "content[ _](filter|policy|management)|invalid_prompt|usage polic|was flagged",
    "truncated": "output limit was reached",
}
# The server took the schema, and then the model's reply did not keep to it.
BAD_GENERATION = "json_validate_failed|tool_use_failed|failed_generation|generated (json|output)"


class ServerError:
    """An error response, in whichever shape the server wrote it."""

    def __init__(self, status: int, body: Any, headers: Mapping[str, str], prompt: str) -> None:
        # Gemini wraps its error in a list.
        body = body[0] if isinstance(body, list) and body else body
        if isinstance(body, dict):
            body = body.get("error") or body
        fields = body if isinstance(body, dict) else {}
        message = str(fields.get("message") or body or "no reason given")
        # A gateway such as OpenRouter passes on the provider's own words beside its own.
        metadata = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
        message = f"{message} {metadata.get('raw') or ''}".strip()
        # An echo of the user's text must not be read as the server's own words.
        if len(prompt) > SHORTEST_KEY:
            quoted = repr(prompt), json.dumps(prompt), json.dumps(prompt, ensure_ascii=False)
            for echo in (prompt, *(text[1:-1] for text in quoted)):
                message = message.replace(echo, "[prompt]")
        self.status, self.message, self.headers = status, message, headers
        # Any of them may be the one that tells an empty account from a rate limit.
        said = (metadata.get(name) for name in ("reason", "limit_source", "error_type"))
        self.codes = " ".join(map(str, [fields.get("code"), fields.get("type"), *said]))
        self.param = str(fields.get("param") or "")
        if status == 200:
            self.status = self._own_status(str(fields.get("code")))

    def _own_status(self, code: str) -> int:
        """Of an error that came after the response had begun as a success."""
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
        if self.says("rate.limit"):
            return 429
        return 400 if self.says("|".join(["invalid_request", *_ROW_FAILURES.values()])) else 502

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, f"{self.codes} {self.message}", re.IGNORECASE))

    def row_failure(self) -> str | None:
        """The failure of a request that the server turned down because of its own text."""
        if self.status == 413 or (self.status == 429 and self.says("request too large")):
            return "too_long"
        if self.status == 403 and self.says(_ROW_FAILURES["refused"]):
            return "refused"
        if self.status in (400, 422) and not self.says("enum|schema"):
            return next((kind for kind, words in _ROW_FAILURES.items() if self.says(words)), None)
        return None

    def refused_parameter(self, spellings: Mapping[str, str]) -> str | None:
        """Which parameter the server objects to, given a pattern for each one sent."""
        if self.status not in (400, 422) and not self.says("unsupported param"):
            return None
        for text in (self.param, self.message):
            found = {
                match.start(): name
                for name, pattern in spellings.items()
                if (match := re.search(rf"\b({pattern})\b", text, re.IGNORECASE))
            }
            if found:
                return found[min(found)]
        return None

    def exception(self, llm: str, key_advice: str, keys: Sequence[str] = ()) -> Exception:
        """JobStopped where no other row can do better, and otherwise RequestFailed."""
        cause = f"HTTP {self.status}, {redact(self.message, keys)}"
        wait = self._wait()
        # OpenRouter sets credit aside for requests in flight, and gives it back when they end.
        passing = self.status == 402 and (wait is not None or self.says("in.flight"))
        passing = passing and not self.says("weight_exceeds_budget")
        if (self.status == 402 and not passing) or self.says(_NO_MONEY):
            return JobStopped(f"The account of {llm} is out of credit ({cause}). Top it up.")
        if self.status == 401 or self.says(_BAD_KEY):
            return JobStopped(f"{llm} did not accept the API key ({cause}). {key_advice}")
        if self.status in (404, 405) or 300 <= self.status < 400 or self.says("model_not_found"):
            return JobStopped(
                f"{llm} was not found ({cause}). Check the model's name, and the base URL, "
                "which usually ends in /v1."
            )
        if self.status == 403:
            # A firewall may forbid one text only, so other rows decide whether the key is at fault.
            cause = f"{cause}; the API key may lack permission"
        retry = passing or self.status in (408, 409, 429) or self.status >= 500
        return RequestFailed(
            cause,
            failure="timeout" if self.status in (408, 504) else "server_error",
            retry={"true": True, "false": False}.get(self.headers.get("x-should-retry", ""), retry),
            wait=wait,
            rate_limited=passing or self.status == 429,
        )

    def _wait(self) -> float | None:
        for header, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
            with suppress(KeyError, ValueError):
                if math.isfinite(seconds := float(self.headers[header]) / unit):
                    return seconds
        with suppress(KeyError, ValueError):
            return parsedate_to_datetime(self.headers["retry-after"]).timestamp() - time.time()
        return None


def error_within(response: Any) -> Any:
    """The error that a gateway reports inside a 200, for the whole request or for its reply."""
    with suppress(LookupError, TypeError, AttributeError):
        return response.get("error") or response["choices"][0].get("error")
    return None


def connection_failure(error: BaseException, where: str, keys: Sequence[str] = ()) -> RequestFailed:
    """Named by its root cause, since the aiohttp transport calls every such error a timeout."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    root = causes[-1]
    if any(isinstance(c, ConnectionRefusedError) for c in causes):
        return RequestFailed(f"nobody is listening at {where} (connection refused)", retry=True)
    timed_out = any(isinstance(c, TimeoutError) for c in causes) or "Timeout" in type(root).__name__
    reason = "timed out" if timed_out else f"failed: {redact(str(root) or repr(root), keys)}"
    failure = "timeout" if timed_out else "server_error"
    return RequestFailed(f"the connection to {where} {reason}", failure, retry=True)
