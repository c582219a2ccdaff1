import os

import pytest

from shortlist.errors import JobStopped, ShortlistError
from shortlist.teaching.decisions import DecisionLog


def test_a_log_cut_off_anywhere_keeps_its_whole_lines_and_goes_on(tmp_path):
    log = DecisionLog(path := tmp_path / "log")
    log.add(["one\ntwo \ud83d"], {"task": [1]})
    log.add(["three"], None)
    log.undo(2)
    log.close()
    whole = path.read_bytes()
    for length in range(0, len(whole) + 1, 7):
        path.write_bytes(whole[:length])
        standing = [[], [], [1], [1, 2], [1]][whole[:length].count(b"\n")]
        log = DecisionLog(path)
        added = log.add(["four"], {"task": ["a"]}).number
        log.close()
        log = DecisionLog(path)
        log.close()
        assert list(log.standing) == [*standing, added]


def test_undo_brings_back_the_answer_that_was_replaced():
    log = DecisionLog()
    first, second = log.add(["A text"], {"t": ["a"]}), log.add(["a text!"], {"t": ["b"]})
    assert log.about("a text") is second
    log.undo(second.number)
    assert log.about("a text") is first


def test_two_reviews_cannot_share_a_log(tmp_path):
    first = DecisionLog(tmp_path / "log")
    with pytest.raises(ShortlistError, match="Another review"):
        DecisionLog(tmp_path / "log")
    first.close()
    DecisionLog(tmp_path / "log").close()


@pytest.mark.parametrize("content", ["my notes", '{"shortlist_review": 1}\n{"number"\n{}\n'])
def test_another_file_is_refused_and_left_alone(tmp_path, content):
    (path := tmp_path / "log").write_text(content)
    with pytest.raises(ShortlistError, match="cannot read it as a review's log"):
        DecisionLog(path)
    assert path.read_text() == content


def test_an_answer_that_could_not_be_saved_does_not_count(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    log = DecisionLog(tmp_path / "log")
    with monkeypatch.context() as patch, pytest.raises(JobStopped, match="not saved"):
        patch.setattr(os, "fsync", full)
        log.add(["lost"], {"t": ["a"]})
    log.add(["kept"], {"t": ["b"]})
    log.close()
    log = DecisionLog(tmp_path / "log")
    log.close()
    assert [own.texts for own in log.made] == [["kept"]]
