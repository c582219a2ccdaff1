import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer
from typer.testing import CliRunner

from shortlist import ShortlistClassifier, ShortlistError
from shortlist.cli import app
from shortlist.eval import evaluate
from testbed.corpus import Scripted, always_right, corpus, query_of, tagged

pytestmark = pytest.mark.filterwarnings("ignore::shortlist.errors.ShortlistWarning")


@pytest.fixture(scope="module")
def fitted():
    return ShortlistClassifier("bow-svm", coverage=0.9).fit(*corpus(400))


@pytest.fixture
def new_rows():
    texts, labels = corpus(150, seed=1)
    return texts, ["never seen", "also new", "also new", *labels[3:]]


def test_metrics_equal_scikit_learns_with_unseen_labels_kept_apart(fitted, new_rows):
    texts, labels = new_rows
    found, predicted = evaluate(fitted, texts, labels)["tasks"]["label"], fitted.predict(texts)
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    macro = metrics.precision_recall_fscore_support(
        labels, predicted, average="macro", zero_division=0
    )
    keys = ("macro_precision", "macro_recall", "macro_f1")
    assert [found[key] for key in keys] == pytest.approx(macro[:3])
    classes = pd.DataFrame(found["classes"])
    each = metrics.precision_recall_fscore_support(
        labels, predicted, labels=classes["label"], zero_division=0
    )
    assert np.allclose(classes[["precision", "recall", "f1", "support"]].T, each)


def test_sets_and_review_are_measured_on_what_classify_gives(fitted, new_rows):
    texts, labels = new_rows
    found = evaluate(fitted, texts, labels)["tasks"]["label"]
    frame = fitted.classify(texts).assign(true=labels)
    frame["covered"] = [true in members for true, members in frame[["true", "set"]].to_numpy()]
    frame["right"] = frame["pred"] == frame["true"]
    assert found["coverage"] == pytest.approx(frame["covered"].mean())
    assert found["promised_coverage"] == 0.9
    assert found["unseen_share"] == pytest.approx(3 / 150)
    assert found["mean_set_size"] == pytest.approx(frame["set"].map(len).mean())
    assert found["review_share"] == pytest.approx(frame["review"].mean())
    assert found["unreviewed_error"] == pytest.approx(1 - frame["right"][~frame["review"]].mean())
    coverages = {line["label"]: line["coverage"] for line in found["classes"] if line["support"]}
    assert coverages == pytest.approx(frame.groupby("true")["covered"].mean().to_dict())
    gaps = (frame["right"] - frame["confidence"]).groupby((frame["confidence"] * 10).astype(int))
    assert found["calibration_error"] == pytest.approx(gaps.sum().abs().sum() / 150)


def test_rows_with_no_text_or_label_are_counted_and_change_nothing(fitted, new_rows):
    texts, labels = new_rows
    padded = evaluate(fitted, ["", "no label", *texts], ["c001", "", *labels])
    assert padded["left_out"] == 2
    assert padded["tasks"] == evaluate(fitted, texts, labels)["tasks"]
    with pytest.raises(ShortlistError, match="nothing to measure"):
        evaluate(fitted, ["a text"], [None])


def test_an_llm_is_shown_beside_the_scorer_alone_with_its_failures():
    texts, labels = corpus(80, seed=1)
    truth = dict(zip(texts, labels, strict=True)) | dict.fromkeys(texts[:8], "no such class")
    clf = ShortlistClassifier("bow-svm", decision="llm", ask="all").fit(*corpus(300))
    alone = evaluate(clf, texts, labels)["tasks"]["label"]
    summary = evaluate(clf.set_params(llm=(llm := always_right(truth))), texts, labels)
    found = summary["tasks"]["label"]
    assert alone["scorer_accuracy"] is None
    assert found["scorer_accuracy"] == alone["accuracy"] < 0.9 <= found["accuracy"]
    assert found["coverage"] == alone["coverage"]
    assert (found["failures"], found["failure_rate"]) == ({"invalid_label": 8}, 0.1)
    assert summary["calls"] == len(llm.prompts) == 80
    assert found["mean_prompt_chars"] == pytest.approx(np.mean([len(p) for p in llm.prompts]))


def test_a_report_that_cannot_be_written_is_refused_before_any_call(tmp_path):
    llm = Scripted(query_of)
    clf = ShortlistClassifier("support", llm=llm, decision="llm").fit(*corpus(100))
    with pytest.raises(ShortlistError, match="folder"):
        evaluate(clf, *corpus(20, seed=1), report=tmp_path)
    assert not llm.prompts


def test_multi_label_metrics_equal_scikit_learns():
    clf = ShortlistClassifier("bow-svm", multi_label=True, none_label="plain", coverage=0.8)
    clf.fit(*tagged(400, 0))
    texts, y = tagged(150, 1)
    found, frame = evaluate(clf, texts, y)["tasks"]["labels"], clf.classify(texts)
    y = y.assign(plain=(y.sum(axis=1) == 0).astype(int))[list(clf.classes_)].to_numpy()
    marks = MultiLabelBinarizer(classes=clf.classes_).fit([])
    predicted, sets = marks.transform(frame["pred"]), marks.transform(frame["set"])
    expected = {
        "subset_accuracy": metrics.accuracy_score(y, predicted),
        "label_accuracy": (y == predicted).mean(),
        "macro_f1": metrics.f1_score(y, predicted, average="macro"),
        "macro_precision": metrics.precision_score(y, predicted, average="macro"),
        "macro_recall": metrics.recall_score(y, predicted, average="macro"),
        "hamming_loss": metrics.hamming_loss(y, predicted),
        "jaccard": metrics.jaccard_score(y, predicted, average="samples"),
        "mean_auc": metrics.roc_auc_score(y, clf.predict_proba(texts)),
        "coverage": (sets >= y).all(axis=1).mean(),
        "efficiency": sets.sum(axis=1).mean(),
        "label_averaged_efficiency": sets.mean(),
        "set_jaccard": metrics.jaccard_score(y, sets, average="samples"),
        "set_hamming_loss": metrics.hamming_loss(y, sets),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    classes = pd.DataFrame(found["classes"])
    assert np.allclose(classes["coverage"], metrics.recall_score(y, sets, average=None))
    assert (classes["promised"] == 0.8).all()


def test_semeval_scores_count_products_only_where_the_hazard_is_right():
    def rows(count, seed):
        hazards, products = corpus(count, 4, seed), corpus(count, 7, seed + 50)
        texts = [f"{a} {b[::-1]}" for a, b in zip(hazards[0], products[0], strict=True)]
        return texts, pd.DataFrame({"hazard": hazards[1], "product": products[1]})

    clf, (texts, y) = ShortlistClassifier("bow-svm").fit(*rows(200, 0)), rows(100, 1)
    predicted = clf.predict(texts)
    right = predicted["hazard"] == y["hazard"]
    hazard = metrics.f1_score(y["hazard"], predicted["hazard"], average="macro")
    product = metrics.f1_score(y["product"][right], predicted["product"][right], average="macro")
    assert evaluate(clf, texts, y)["semeval"] == pytest.approx({"ST2": (hazard + product) / 2})


def test_figures_from_few_rows_have_their_count_and_a_caution(fitted, new_rows):
    texts, labels = corpus(30, seed=1)
    few = evaluate(fitted, texts, labels)
    assert any("only 30 tested" in warning for warning in few["warnings"])
    assert few["tasks"]["label"]["unreviewed_rows"] == (~fitted.classify(texts)["review"]).sum()
    assert not any("too few" in warning for warning in evaluate(fitted, *new_rows)["warnings"])


def test_evaluating_on_the_training_rows_is_warned_of(fitted):
    assert any("training texts" in w for w in evaluate(fitted, *corpus(400))["warnings"])


def test_the_command_prints_and_reports_what_python_finds(fitted, new_rows, tmp_path):
    model, data, report = (str(tmp_path / name) for name in ("m.model", "new.csv", "r.html"))
    fitted.save(model)
    pd.DataFrame(dict(zip(("text", "label"), new_rows, strict=True))).to_csv(data, index=False)
    found = evaluate(fitted, *new_rows)["tasks"]
    as_json = CliRunner().invoke(app, ["evaluate", model, data, "--json", "--report", report])
    assert json.loads(as_json.stdout)["tasks"] == found
    assert f"{found['label']['macro_f1']:.3f}" in (tmp_path / "r.html").read_text("utf-8")
    printed = CliRunner().invoke(app, ["evaluate", model, data]).stdout
    assert f"{found['label']['accuracy']:.3f}" in printed
    assert "never seen" in printed
    assert CliRunner().invoke(app, ["evaluate", model, data, "--report", data]).exit_code == 2
