"""The Chromium on PATH, driven by Playwright, and a review command for it to visit."""

import shutil
from contextlib import contextmanager

from testbed.cli import start

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# It reaches nothing but the loopback servers that it is sent to.
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)


@contextmanager
def review_command(*arguments):
    """The running process, and the address that it printed."""
    with start("review", *arguments, "--no-browser") as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield process, url
        finally:
            process.kill()
