import numpy as np
import pandas as pd
import pytest

from shortlist.data.class_list import ClassList, ListedClass
from shortlist.data.dataset import Dataset, Origin
from shortlist.errors import ShortlistError
from shortlist.model.calibrating import calibrate
from shortlist.model.file import load_model, save_model
from shortlist.model.training import fit, refit
from shortlist.options import FitOptions
from shortlist.pipeline.pipeline import Pipeline

NAMES = ["apple", "banana", "cherry", "hammer", "wrench", "pliers"]
PATHS = [f"{'Food > Fruit' if n < 3 else 'Tools'} > {name}" for n, name in enumerate(NAMES)]


def texts_of(count, seed=0, words=NAMES):
    rng = np.random.default_rng(seed)
    y = rng.integers(len(NAMES), size=count)
    filler = ["".join(rng.choice(list("qxzvkj"), 7)) for _ in y]
    return [f"{words[n]} {more}" for n, more in zip(y, filler, strict=True)], [NAMES[n] for n in y]


def from_list(classes=PATHS, rows=None, **options):
    rows = Dataset.empty(["label"], options.get("multi_label", False)) if rows is None else rows
    return fit(rows, FitOptions(**{"scorer": "lexical", "classes": classes} | options))


def predicted(model, texts):
    return Pipeline(model).run(texts).frame()["pred"].tolist()


@pytest.fixture(scope="module")
def bare():
    return from_list()


def test_names_alone_label_texts_and_promise_nothing(bare, tmp_path):
    save_model(bare, tmp_path / "model")
    result = Pipeline(load_model(tmp_path / "model")).run(["a ripe banana", "", "my old hammer"])
    rows = result.frame()
    assert rows["pred"].tolist() == ["banana", None, "hammer"]
    assert rows["review"].all() and not any(rows["set"])
    promise = result.summary()["tasks"]["label"]["guarantee"]
    assert "promises nothing" in promise and "calibrate" in promise


def test_calibrating_gives_sets_with_classes_that_have_no_row(bare):
    model = calibrate(bare, bare.rows(*texts_of(100)), coverage=0.9)
    texts, labels = texts_of(300, seed=1)
    sets = Pipeline(model).run(texts).frame()["set"]
    assert np.mean([label in own for label, own in zip(labels, sets, strict=True)]) > 0.8
    assert sets.map(len).mean() < 1.5


def test_a_label_outside_the_list_is_refused_with_its_nearest_spelling():
    with pytest.raises(ShortlistError, match=r"'bananna'.*nearest known spelling is 'banana'"):
        from_list(rows=Dataset.of(["one", "two"], ["apple", "bananna"]))


@pytest.mark.parametrize("origin", [Origin.LLM, Origin.CORRECTION, Origin.SAMPLE])
def test_labels_outweigh_misleading_names(bare, origin):
    misleading = NAMES[1:] + NAMES[:1]
    model = refit(bare, bare.rows(*texts_of(200, words=misleading)).with_origin(origin))
    texts, labels = texts_of(100, seed=1, words=misleading)
    assert np.mean(np.array(predicted(model, texts)) == labels) > 0.95


def test_an_llms_rows_tune_nothing_and_yield_to_a_person(bare):
    taught = refit(bare, bare.rows(["red one", "blue one"], ["apple"] * 2).with_origin(Origin.LLM))
    (task,) = taught.tasks
    assert not len(task.tuning.rows) and not task.support.any() and task.calibration is None
    assert "red one" in Pipeline(taught).prompts(["apple"])[0][0][0]

    checked = refit(taught, bare.rows([], []), corrections=bare.rows(["red one"], ["apple"]))
    assert checked.origins.tolist() == [Origin.LLM, Origin.CORRECTION]
    prompt = Pipeline(checked).prompts(["apple"])[0][0][0]
    assert "red one" in prompt and "blue one" not in prompt


def test_a_refit_keeps_calibration_rows_held(bare):
    texts, labels = texts_of(100)
    model = refit(bare, bare.rows([], []), calibration=bare.rows(texts, labels))
    model = refit(model, bare.rows([*texts[:5], "new"], ["apple"] * 6).with_origin(Origin.LLM))
    assert model.texts == ["new"]
    assert model.calibration_rows.labels["label"] == labels
    assert model.report["tasks"]["label"]["coverage"] == 0.95


def test_several_tasks_each_have_their_list():
    rows = Dataset.empty(["thing", "colour"])
    model = from_list({"thing": NAMES, "colour": {"warm": "red or orange", "cold": "blue"}}, rows)
    (row,) = Pipeline(model).run(["a blue hammer"]).records(["pred"])
    assert row == {"thing_pred": "hammer", "colour_pred": "cold"}


def test_multi_label_from_names():
    model = from_list(NAMES, multi_label=True)
    assert "banana" in predicted(model, ["banana bread"])[0]


def test_a_list_is_read_as_people_write_it():
    table = pd.DataFrame(
        {" Label": ["a", "A", "b"], "Synonyms": ["x | y|", "x|y", None], "code": [7.0, 7.0, None]}
    )
    assert ClassList.of(table).entries == [
        ListedClass("a", "", ["x", "y"], "", "7"),
        ListedClass("b", "", []),
    ]
    paths = ClassList.of(["Food  >  Other", "Tools > Other", "Tools > saw", ""])
    assert paths.labels == ["Food > Other", "Tools > Other", "saw"]
    with pytest.raises(ShortlistError, match="'a' twice"):
        ClassList.of(pd.DataFrame({"label": ["a", "a"], "parent": ["x", "y"]}))


def test_descriptions_of_classes_with_no_row_are_not_dropped_in_silence():
    options = FitOptions("lexical", descriptions={"apple": "a fruit", "kiwi": "a bird"})
    (warning,) = fit(Dataset.of(*texts_of(80)), options).report["warnings"]
    assert "'kiwi'" in warning and "classes" in warning


def test_a_scorer_that_needs_rows_says_so():
    with pytest.raises(ShortlistError, match="hybrid or lexical"):
        from_list(scorer="tfidf-lr")


def test_a_link_never_bars_a_class_with_no_row():
    texts, labels = texts_of(200)
    kinds = ["fruit" if label in NAMES[:3] else "tool" for label in labels]
    rows = Dataset.of(texts, {"thing": labels, "kind": kinds})
    model = from_list({"thing": [*NAMES, "screwdriver"]}, rows)
    assert Pipeline(model).run(["screwdriver"]).records(["pred"])[0]["thing_pred"] == "screwdriver"


@pytest.mark.parametrize("strategy", ["conf", "all", "limit", "top-k", "nearest", "compact"])
def test_a_prompt_offers_classes_that_have_no_example(bare, strategy):
    [[[prompt]]] = Pipeline(bare).replace(strategy=strategy).prompts(["bananas"])
    assert "banana" in prompt.replace("bananas", "")
