"""What every server here shares: the app's settings, the token, the socket and uvicorn."""

import errno
import secrets
import socket
from contextlib import suppress
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from shortlist.errors import ShortlistError, option_name

LOOPBACK = "127.0.0.1"


def private_app(**settings: Any) -> FastAPI:
    """A FastAPI app without the parts that reach other hosts: the documentation pages, which load
    scripts from a CDN, and OpenTelemetry, whose records hold the request's body."""
    return FastAPI(
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "exclude": lambda scope: True},
        **settings,
    )


def new_token() -> str:
    return secrets.token_urlsafe(32)


def requires_token(token: str) -> Any:
    """A dependency that answers 401 unless the request has `Authorization: Bearer <token>`."""

    async def check(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> None:
        if not secrets.compare_digest(given.credentials.encode(), token.encode()):
            raise HTTPException(401, "Wrong token.", {"WWW-Authenticate": "Bearer"})

    return Depends(check)


def listen(host: str = LOOPBACK, port: int = 0) -> socket.socket:
    """Take the port, or a free one for 0. Clients that connect wait until `run` begins."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if not 0 <= port <= 65535:
        raise ShortlistError(f"{option_name('port', port)} is not between 0 and 65535.")
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded.
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise ShortlistError(
                f"Port {port} is in use. Choose another, or {option_name('port', 0)} for any."
            ) from None
        raise ShortlistError(f"Cannot listen on {host!r}, port {port}: {error}.") from None
    # asyncio leaves this off for a socket that it did not make, and each reply would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def uvicorn_server(app: FastAPI) -> uvicorn.Server:
    """It logs errors only. An access log would hold URLs, and so a token in one."""
    return uvicorn.Server(
        uvicorn.Config(app, log_config=None, log_level="error", access_log=False, ws="none")
    )


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until Ctrl-C or SIGTERM, and then finish the requests in flight."""
    with listener, suppress(KeyboardInterrupt):  # uvicorn raises the signal again at its end.
        uvicorn_server(app).run([listener])
