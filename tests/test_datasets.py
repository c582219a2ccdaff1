import os
import socket
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pandas as pd
import pytest

from shortlist.datasets import download_food, load_sample
from shortlist.errors import JobStopped, ShortlistError

OFFICIAL = pd.DataFrame(
    {
        "title": ["Crème recalled", "007"],
        "text": ['two\n"lines"', "a\rb"],
        "hazard-category": "allergens",
        "product-category": "dairy",
        "hazard": ["milk", "NA"],
        "product": "cream",
    }
)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def served(tmp_path):
    folder = tmp_path / "served"
    folder.mkdir()
    for split in ("train", "valid"):
        OFFICIAL.to_csv(folder / f"incidents_{split}.csv", lineterminator="\r\n")
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_new_titles_are_unseen_and_their_labels_known():
    train, new = load_sample()
    assert list(train) == list(new) == ["title", "hazard", "product"]
    assert len(train) >= 180 and len(new) == 10
    assert pd.concat([train, new])["title"].is_unique
    for label in ("hazard", "product"):
        assert train[label].nunique() == 8
        assert set(new[label]) <= set(train[label])


def test_the_download_drops_the_index_and_adds_the_credit(served, tmp_path):
    train, valid, credit = download_food(tmp_path / "food", served[1])
    assert (train.name, valid.name) == ("train.csv", "valid.csv")
    for path in (train, valid):
        assert pd.read_csv(path, dtype=str, keep_default_na=False).equals(OFFICIAL)
    assert "CC BY-NC-SA 4.0" in credit.read_text() and "Randl" in credit.read_text()


def test_a_download_can_be_repeated_but_replaces_no_other_file(served, tmp_path):
    download_food(tmp_path, served[1])
    train, *_ = download_food(tmp_path, served[1])
    train.write_text("mine")
    with pytest.raises(ShortlistError, match="exists and differs"):
        download_food(tmp_path, served[1])
    assert train.read_text() == "mine"


@pytest.mark.parametrize(("content", "message"), [(None, "404"), ("<p>Sign in", "sign-in page")])
def test_a_failed_second_file_saves_nothing(served, tmp_path, content, message):
    folder, url = served
    (folder / "incidents_valid.csv").unlink()
    if content:
        (folder / "incidents_valid.csv").write_text(content)
    with pytest.raises(JobStopped, match=message):
        download_food(tmp_path / "food", url)
    assert not os.listdir(tmp_path / "food")


def test_being_offline_is_named(tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(JobStopped, match="online"):
            download_food(tmp_path, f"http://127.0.0.1:{unanswered.getsockname()[1]}")
