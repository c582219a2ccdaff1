import json
import shutil

import numpy as np
import pytest

from shortlist.errors import ShortlistError
from shortlist.scorers import make_scorer, restore_scorer
from shortlist.scorers.encoder import EncoderScorer
from tests.scorers.support import (
    AWKWARD,
    TEXTS,
    TOPICS,
    Y,
    assert_copes,
    assert_survives_storage,
    fitted,
    target,
)

transformers = pytest.importorskip("transformers")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def minilm():
    partly_labelled = np.where(np.arange(len(Y)) % 6 == 0, -1, Y)
    tasks = target(partly_labelled, 4), target(np.eye(4, dtype=bool)[Y], 4)
    return fitted(EncoderScorer(MINILM, epochs=6, learning_rate=2e-4), TEXTS, *tasks)[0]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A folder with an untrained encoder, quick enough to fit many times."""
    folder = tmp_path_factory.mktemp("encoder")
    config = transformers.ElectraConfig(
        embedding_size=8,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    transformers.ElectraModel(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MINILM).save_pretrained(folder)
    return str(folder)


def test_one_encoder_learns_a_single_and_a_multi_label_task(minilm):
    for task in minilm.score([f"batch 99 recalled over {t}" for t in TOPICS]).probabilities:
        np.testing.assert_array_equal(task > 0.5, np.eye(3, 4))
        assert not task[:, 3].any()


def test_a_stored_encoder_gives_the_same_scores(minilm):
    assert_survives_storage(minilm)


def test_a_row_does_not_depend_on_a_long_neighbour(minilm):
    alone, together = minilm.score(TOPICS[:1]), minilm.score([TOPICS[0], "long text " * 5000])
    np.testing.assert_allclose(alone.probabilities[0][0], together.probabilities[0][0], atol=1e-5)


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_gives_valid_probabilities(tiny, case):
    assert_copes(EncoderScorer(tiny, epochs=1), *AWKWARD[case])


def test_a_class_whose_only_example_is_held_out_is_still_learnt(tiny):
    scorer = EncoderScorer(tiny, epochs=40, learning_rate=0.005)
    scorer, held_out = fitted(scorer, TOPICS, target([0, 1, 2]))
    assert held_out.probabilities[0][0, held_out.rows[0]] == 0
    assert scorer.score(TOPICS).probabilities[0].argmax(axis=1).tolist() == [0, 1, 2]


def test_training_stops_early_when_it_does_not_generalise(tiny):
    noise = np.random.default_rng(0).integers(3, size=60)
    texts = [str(number) for number in range(60)]
    scorer, _ = fitted(EncoderScorer(tiny, epochs=50, learning_rate=0.005), texts, target(noise))
    assert 5 <= scorer.epochs_run < 50


def test_the_time_limit_ends_training_within_an_epoch(tiny):
    assert 0 < fitted(EncoderScorer(tiny, max_seconds=1e-9))[0].epochs_run < 1


def test_the_seed_fixes_the_result_and_the_state_needs_no_source(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "copy")
    first, second = (fitted(EncoderScorer(str(folder), epochs=1))[0] for _ in range(2))
    shutil.rmtree(folder)
    restored = restore_scorer("encoder", second.state())
    np.testing.assert_array_equal(
        first.score(TOPICS).probabilities[0], restored.score(TOPICS).probabilities[0]
    )


def test_a_stored_config_cannot_pick_other_code(tiny):
    state = fitted(EncoderScorer(tiny, epochs=1))[0].state()
    state["model"]["network"]["config"] = json.dumps({"model_type": "timm_wrapper"})
    with pytest.raises(ShortlistError, match="timm_wrapper"):
        restore_scorer("encoder", state)


def test_bad_options_and_folders_are_named(tmp_path):
    with pytest.raises(ShortlistError, match="epochs is 0"):
        EncoderScorer(MINILM, epochs=0)
    with pytest.raises(ShortlistError, match="Cannot load the encoder"):
        fitted(make_scorer(f"encoder:{tmp_path}"))
