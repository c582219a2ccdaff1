import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from shortlist.errors import ShortlistError
from shortlist.llm.backends import Question, Reply
from shortlist.llm.journal import Journal, journal_path
from testbed.scripted_server import Answer, ScriptedServer, prompt_of
from tests.llm.support import ask, failures, rows, served


def test_a_reply_comes_back_as_it_was(tmp_path):
    reply = Reply("é \ud83d", (-0.1, -7.25), "", 12, 3)
    journal = Journal(journal_path(tmp_path), "llm")
    key = journal.key(Question("a", ("x", "y")))
    journal.add(key, reply, None)
    journal.add(key, Reply(failure="truncated"), 1)
    assert Journal(journal_path(tmp_path), "llm").find(key, None) == reply


@pytest.mark.parametrize(
    ("change", "calls"),
    [
        ({"spec": "openai:other"}, 1),
        ({"spec": "vllm:scripted"}, 1),
        ({"form": "completion"}, 1),
        ({"request": {"seed": 1}}, 1),
        ({"max_reply_tokens": 5, "timeout": 9, "concurrency": 1, "max_requests": 3}, 0),
    ],
)
def test_a_reply_is_reused_unless_something_that_determines_it_changes(change, calls):
    with ScriptedServer(prompt_of) as server:
        ask(served(server), rows(1))
        assert ask(served(server, **change), rows(1))[1].calls == calls


def test_other_choices_or_another_server_are_asked_anew():
    with ScriptedServer(prompt_of) as server, ScriptedServer(prompt_of) as other:
        ask(served(server), rows(1))
        assert ask(served(server), rows(1, ("a", "b")))[1].calls == 1
        assert ask(served(other), rows(1))[1].calls == 1


def test_only_a_cut_reply_is_asked_again_and_only_under_a_higher_cap():
    def wordy(body):
        cut = prompt_of(body) == "row 1" and body["max_tokens"] < 50
        return Answer("nu", "length") if cut else "nuts"

    with ScriptedServer(wordy) as server:
        for cap in (10, 10, 5):
            replies, usage = ask(served(server, max_reply_tokens=cap), rows(3))
            assert failures(replies) == ["", "truncated", ""]
            assert "max_reply_tokens" in usage.notes[0]
        assert failures(ask(served(server, max_reply_tokens=50), rows(3))[0]) == [""] * 3
    assert server.prompts[3:] == ["row 1"]


def test_recorded_asks_nothing():
    with ScriptedServer(prompt_of) as server:
        replies, _ = ask(served(server), rows(1))
        with served(server).session() as job:
            assert job.recorded(rows(2)) == [replies[0], None]
    assert len(server.requests) == 1


def test_records_belong_to_one_llm():
    with ScriptedServer(prompt_of) as server:
        served(server).remember("weight", {"value": 0.3})
        assert served(server).recall("weight") == {"value": 0.3}
        assert served(server, "openai:other").recall("weight") is None


def test_the_files_are_private_and_hold_no_prompt(tmp_path):
    with ScriptedServer(lambda _: "ok") as server:
        llm = served(server, cache_dir=tmp_path / "new")
        ask(llm, [Question("a confidential text")])
    files = list((tmp_path / "new").iterdir())
    assert files and all(path.stat().st_mode & 0o077 == 0 for path in files)
    assert not any(b"confidential" in path.read_bytes() for path in files)


def test_a_newer_or_damaged_journal_is_refused_and_left_alone(tmp_path):
    path = journal_path(tmp_path)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ShortlistError, match="format 99"):
        Journal(path, "llm").recall("weight")
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(ShortlistError, match="damaged"):
        Journal(path, "llm").recall("weight")
    assert path.read_bytes() == b"not a database" * 100


WRITER = """
import resource, sys
from shortlist.errors import JobStopped
from shortlist.llm.backends import Question, Reply
from shortlist.llm.journal import Journal, journal_path
folder, name, room = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_FSIZE, (int(room), int(room)))
journal = Journal(journal_path(folder), "llm")
try:
    for number in range(300):
        journal.add(journal.key(Question(f"{name} {number}")), Reply("ok"), None)
except JobStopped as stop:
    print(number, stop)
"""


def count_kept(folder, name):
    journal = Journal(journal_path(folder), "llm")
    return sum(bool(journal.find(journal.key(Question(f"{name} {n}")), None)) for n in range(300))


def test_processes_share_a_new_journal(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path]
    writers = [subprocess.Popen([*command, name, str(2**30)]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert [count_kept(tmp_path, name) for name in "abc"] == [300] * 3


def test_a_full_disk_stops_the_job_and_keeps_earlier_replies(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path, "a", "200000"]
    written, message = subprocess.check_output(command, text=True).split(" ", 1)
    assert "disk has room" in message
    assert count_kept(tmp_path, "a") == int(written) > 0
