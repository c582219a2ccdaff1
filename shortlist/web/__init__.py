"""Shortlist over HTTP. It needs the `web` extra."""

from shortlist.errors import require_extra

require_extra("web", "fastapi", "prometheus_client", "uvicorn")
