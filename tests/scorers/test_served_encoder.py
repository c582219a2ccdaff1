"""Embeddings from a server, which here is scripted: a text's vector counts its letters."""

import json
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shortlist import JobStopped, ShortlistClassifier, load
from shortlist.errors import ShortlistError
from testbed.cli import TRAIN, read, shortlist

SCORER = "hybrid:openai:letters"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.path, dict(self.headers), body))
        vectors = [[text.count(c) + 0.1 for c in server.letters] for text in body["input"]]
        data = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        status, reply = server.replies.pop() if server.replies else (200, {"data": data[::-1]})
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Location", f"{server.url}/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.requests, server.replies, server.letters = [], [], "etaoinshrdlu"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def fit(server, **options):
    clf = ShortlistClassifier(SCORER, encoder_url=server.url, **options)
    return clf.fit(TRAIN.title, TRAIN.hazard)


def test_each_command_names_the_server_and_the_model_file_does_not(server, tmp_path):
    train, model, out = (tmp_path / name for name in ("train.csv", "model", "out.csv"))
    TRAIN.to_csv(train, index=False)
    named = ["--encoder-url", server.url]
    columns = ["--text", "title", "--label", "hazard"]
    shortlist("fit", train, *columns, "--scorer", SCORER, *named, "-o", model)
    assert {(path, body["model"]) for path, _, body in server.requests} == {
        ("/v1/embeddings", "letters")
    }
    assert max(len(body["input"]) for *_, body in server.requests) == 32
    server.requests.clear()
    assert "--encoder-url" in shortlist("classify", model, train, "-o", out, status=2).output
    assert load(model).encoder_url is None and not server.requests
    shortlist("classify", model, train, *named, "-o", out)
    assert (read(out)["hazard_pred"] == TRAIN.hazard).mean() > 0.9
    shortlist("calibrate", model, *named, "--coverage", "0.8", "-o", tmp_path / "other")


def test_only_the_key_named_for_the_server_goes_to_it(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-this-server")
    monkeypatch.setenv("OWN_KEY", "own-secret-key")
    fit(server)
    assert "sk-not" not in str(server.requests)
    clf = fit(server, encoder_key_env="OWN_KEY")
    assert b"own-secret-key" not in pickle.dumps(clf)
    server.requests.clear()
    pickle.loads(pickle.dumps(clf)).predict(["glass in jam"])
    assert all("own-secret-key" in str(headers) for _, headers, _ in server.requests)
    assert server.requests[-1][2]["input"] == ["glass in jam"]


@pytest.mark.parametrize("letters", ["ulrdhsnioate", "eta"])
def test_another_model_under_the_same_name_is_refused(server, tmp_path, letters):
    fit(server).save(tmp_path / "model")
    server.letters = letters
    with pytest.raises(ShortlistError, match="not the encoder that the model was fitted with"):
        load(tmp_path / "model", encoder_url=server.url).predict(["glass in jam"])


@pytest.mark.parametrize(
    ("status", "reply", "message"),
    [
        (401, {"error": {"message": "Who?"}}, "encoder_key_env"),
        (307, {}, "not found"),
        (200, {"data": []}, "one vector a text"),
    ],
)
def test_a_failure_names_its_cause(server, status, reply, message):
    server.replies.append((status, reply))
    with pytest.raises(JobStopped, match=message):
        fit(server)
    assert len(server.requests) == 1


def test_a_busy_server_is_asked_again(server):
    server.replies.append((429, {}))
    assert fit(server).score(TRAIN.title, TRAIN.hazard) > 0.9
