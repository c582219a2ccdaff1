import pytest

from shortlist.llm import sender, session


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(sender, "FIRST_BACKOFF", 0.002)
    monkeypatch.setattr(session, "GRACE", 0.5)
