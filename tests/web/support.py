import threading
from contextlib import contextmanager

import httpx

from shortlist.web.server import address, listen, uvicorn_server


@contextmanager
def serving(app, token=None):
    """A client of the app, which runs on a free loopback port in a thread."""
    server = uvicorn_server(app)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with listen() as listener:
        url = address(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join(60)
