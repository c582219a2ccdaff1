import pytest

from shortlist.llm import client, sender


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(sender, "FIRST_BACKOFF", 0.002)
    monkeypatch.setattr(client, "GRACE", 0.5)
