"""Where the hybrid scorer's encoder comes from, and that a model runs with no other."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

from shortlist import ShortlistClassifier
from shortlist.errors import ShortlistError
from shortlist.scorers.base import EmbeddingCache, Target, TrainingSet
from shortlist.scorers.hybrid import HybridScorer
from shortlist.scorers.hybrid.encoder_files import EncoderSource, LocalEncoder

DATA = TrainingSet(
    ["my dog barks", "the train is late"],
    [Target(("A", "B"), ("", ""), np.array([0, 1]))],
    np.arange(2),
)
QUERIES = ["noisy puppy", "railway delays"]  # no n-gram in common with the training texts
FIT = """
import numpy as np
from shortlist.errors import ShortlistError
from shortlist.scorers.base import Target, TrainingSet
from shortlist.scorers.hybrid import HybridScorer
try:
    HybridScorer().fit(TrainingSet("ab", [Target("AB", ("", ""), np.arange(2))], np.arange(2)))
    print("fitted")
except ShortlistError as error:
    print(error)
"""


def fitted(encoder=None, cache=None):
    scorer = HybridScorer(encoder)
    scorer.fit(replace(DATA, cache=cache))
    return scorer


def probabilities(scorer):
    return scorer.score(QUERIES).probabilities[0]


@pytest.fixture(scope="module")
def default():
    return fitted()


@pytest.fixture
def folder(default, tmp_path):
    source = default.state()["columns"]["features"][0]["encoder"]["source"]
    for file in "tokenizer.json", source["weights"]:
        cached = hf_hub_download(source["name"], file, revision=source["revision"])
        shutil.copy(cached, tmp_path / os.path.basename(file))
    return tmp_path


@pytest.fixture
def broken_hub():
    """The address of a hub that answers 503, and the paths that it was asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(503)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def fit_in_a_new_process(**environment):
    environment = os.environ | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"} | environment
    return subprocess.check_output([sys.executable, "-c", FIT], env=environment, text=True)


def test_the_encoder_knows_synonyms(default):
    assert probabilities(default).diagonal().min() > 0.6


def test_a_folder_gives_the_same_as_the_hub(default, folder):
    np.testing.assert_array_equal(probabilities(fitted(str(folder))), probabilities(default))


def test_a_changed_folder_is_refused(folder):
    state = fitted(str(folder)).state()
    with (folder / "tokenizer.json").open("a") as file:
        file.write("\n")
    with pytest.raises(ShortlistError, match="has changed"):
        probabilities(HybridScorer.from_state(state))


def test_another_commit_is_not_taken_for_the_recorded_one(default, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    state = default.state()
    state["columns"]["features"][0]["encoder"]["source"]["revision"] = "0" * 40
    with pytest.raises(ShortlistError, match="not in the Hugging Face cache"):
        probabilities(HybridScorer.from_state(state))


def test_damaged_and_pickled_weights_are_refused(folder):
    (folder / "model_quantized.onnx").write_bytes(b"cut off")
    with pytest.raises(ShortlistError, match="Cannot run the encoder"):
        fitted(str(folder))
    (folder / "model_quantized.onnx").rename(folder / "pytorch_model.bin")
    with pytest.raises(ShortlistError, match=r"model\.safetensors"):
        fitted(str(folder))


def test_a_config_that_names_code_to_fetch_is_refused(folder):
    (folder / "model_quantized.onnx").rename(folder / "model.safetensors")
    (folder / "config.json").write_text('{"attn_implementation": "someone/kernel"}')
    with pytest.raises(ShortlistError, match="attn_implementation, which can load code"):
        fitted(str(folder))


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ShortlistError, match="nowhere' is not a folder"):
        fitted(str(tmp_path / "nowhere"))


def test_a_cached_encoder_asks_no_server(default, broken_hub):
    address, asked = broken_hub
    assert fit_in_a_new_process(HF_ENDPOINT=address) == "fitted\n"
    assert asked == []


def test_with_no_hub_and_no_cache_the_error_points_to_lexical(broken_hub, tmp_path):
    address, asked = broken_hub
    message = fit_in_a_new_process(HF_ENDPOINT=address, HF_HUB_CACHE=str(tmp_path))
    assert "scorer='lexical'" in message
    assert len([path for path in asked if "MiniLM" in path]) == 1


def test_a_torch_encoder_runs_from_safetensors():
    pytest.importorskip("transformers")
    scorer = fitted("sentence-transformers/all-MiniLM-L6-v2")
    assert probabilities(scorer).diagonal().min() > 0.6
    copy = HybridScorer.from_state(scorer.state())
    np.testing.assert_array_equal(probabilities(copy), probabilities(scorer))


def test_scorers_share_an_encoders_work_and_score_as_they_would_alone(default, folder, monkeypatch):
    expected, encoded, encode = probabilities(default), [], LocalEncoder.vectors
    monkeypatch.setattr(
        LocalEncoder,
        "vectors",
        lambda self, text: encoded.append(text) or encode(self, text),
    )
    cache = EmbeddingCache()
    for encoder in None, None, folder:
        assert (probabilities(fitted(encoder, cache)) == expected).all()
    assert encoded.count(QUERIES[0]) == 2  # once for each source
    probabilities(pickle.loads(pickle.dumps(fitted(None, cache))))
    assert encoded.count(QUERIES[0]) == 3


def test_a_full_cache_keeps_its_first_texts_and_the_latest_batch():
    cache = EmbeddingCache(max_bytes=8)
    for batch in "ab", "cd", "ef":
        cache.keep({key: np.zeros(1) for key in batch})
    assert [key for key in "abcdef" if cache.get(key) is not None] == ["a", "e", "f"]


def configure(folder, file, content):
    (folder / file).parent.mkdir(exist_ok=True)
    (folder / file).write_text(json.dumps(content))


@pytest.mark.parametrize("config", [{"pooling_mode_cls_token": True}, {"pooling_mode": "cls"}])
def test_cls_pooling_is_honoured_and_saved_models_keep_their_own(folder, config):
    before = fitted(folder)
    configure(folder, "1_Pooling/config.json", config)
    encoder = LocalEncoder(EncoderSource(str(folder)))
    text, *tokens = encoder.vectors("noisy puppy")
    assert np.linalg.norm(text) == pytest.approx(1) and not np.allclose(text, np.mean(tokens, 0))
    after = fitted(folder)
    assert (probabilities(after) != probabilities(before)).all()
    for scorer in before, after:
        copy = HybridScorer.from_state(scorer.state())
        np.testing.assert_array_equal(probabilities(copy), probabilities(scorer))


def test_a_prefix_is_read_before_every_text(folder):
    plain = LocalEncoder(EncoderSource(str(folder))).vectors("topic: noisy puppy")
    prompts = {"prompts": {"own": "topic: "}, "default_prompt_name": "own"}
    configure(folder, "config_sentence_transformers.json", prompts)
    prefixed = LocalEncoder(EncoderSource(str(folder))).vectors("noisy puppy")
    np.testing.assert_array_equal(prefixed[1:], plain[-2:])


@pytest.mark.parametrize(
    ("file", "content", "name"),
    [
        ("modules.json", [{"type": "sentence_transformers.models.Dense"}], "Dense layer"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "max_tokens"),
    ],
)
def test_a_step_that_is_not_run_is_refused_by_name(folder, file, content, name):
    configure(folder, file, content)
    with pytest.raises(ShortlistError, match=name):
        fitted(folder)


def test_position_ids_are_given_and_other_inputs_are_named(default, monkeypatch):
    expected, extra = probabilities(default), SimpleNamespace(name="position_ids")

    class Session(onnxruntime.InferenceSession):
        def get_inputs(self):
            return [*super().get_inputs(), extra]

        def run(self, outputs, feed):
            assert feed.pop("position_ids").tolist() == [list(range(feed["input_ids"].size))]
            return super().run(outputs, feed)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    np.testing.assert_array_equal(probabilities(fitted()), expected)
    extra.name = "task_id"
    with pytest.raises(ShortlistError, match="takes task_id"):
        fitted()


ENGLISH = ["my dog barks", "the train is late"]
RUSSIAN = ["Моя собака громко лает", "Поезд опять опаздывает"]


def classifier(texts):
    return ShortlistClassifier(coverage=None).fit(texts, ["A", "B"])


@pytest.mark.parametrize("texts", [ENGLISH, ["POS 4411 AMZN MKTP", "SQ *TST 0917"]])
def test_english_and_codes_get_the_english_encoder(texts):
    assert "Xenova/all-MiniLM-L6-v2, since" in classifier(texts).report_["notes"][0]


def test_another_language_gets_the_multilingual_encoder():
    pytest.importorskip("transformers")
    clf = classifier(RUSSIAN)
    assert "multilingual" in clf.report_["notes"][0] and "(ru)" in clf.report_["notes"][0]
    assert clf.predict_proba(["шумный щенок", "задержка электрички"]).diagonal().min() > 0.6


def test_without_torch_the_warning_gives_the_command(monkeypatch):
    monkeypatch.setattr("shortlist.errors.find_spec", lambda module: None)
    monkeypatch.setattr(
        "shortlist.scorers.hybrid.encoder_files._ONNX", ["onnx/model_quantized.onnx"]
    )
    assert 'pip install ".[local]"' in classifier(RUSSIAN).report_["warnings"][0]
