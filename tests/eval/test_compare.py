import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer
from typer.testing import CliRunner

from shortlist import JobStopped, ShortlistClassifier, ShortlistError
from shortlist.cli import app
from shortlist.eval import compare
from shortlist.scorers.naive import SupportScorer
from testbed.cli import parsed
from testbed.corpus import Scripted, always_right, at_random, corpus, query_of, tagged
from testbed.scripted_server import ScriptedServer, prompt_of

TEXTS, LABELS = corpus(240, classes=6)
TRUTH = dict(zip(TEXTS, LABELS, strict=True))
QUICK = {"scorers": "bow-svm", "folds": 2}


class CountingScorer(SupportScorer):
    trained_on = []  # noqa: RUF012 - shared, as every fold gets a copy of the scorer

    def fit(self, data, progress):
        self.trained_on.append(set(data.texts))
        return super().fit(data, progress)


def recommended(found):
    return found.results[found.results["recommended"]].iloc[0]


def knowing(body):
    return TRUTH[query_of(prompt_of(body))]


@pytest.fixture(scope="module")
def crossed():
    return compare(
        TEXTS,
        LABELS,
        scorers=["bow-svm", "support"],
        llms=[always_right(TRUTH), at_random(0)],
        strategies=["conf", "all"],
        decisions=["fused", "llm"],
        coverages=[0.8, 0.999],
        folds=2,
    )


def test_every_combination_has_a_line_and_no_llm_is_among_them(crossed):
    results = crossed.results
    assert len(results) == 2 * 2 * (1 + 2 * 2 * 2)
    assert (results["llm"] == "none").sum() == 4
    unreachable = results[results["coverage_asked"] == "0.999"]
    assert set(unreachable["status"]) == {"coverage out of reach"}
    assert unreachable["note"].str.contains("calibration rows").all()
    assert unreachable["accuracy"].isna().all()


def test_results_are_scikit_learns_metrics_over_the_folds_predictions(crossed):
    keys = ["scorer", "llm", "strategy", "decision"]
    results = crossed.results[crossed.results["status"] == "ok"].set_index(keys)
    for setup, rows in crossed.predictions.groupby(keys):
        assert rows["text"].tolist() == TEXTS
        assert rows["true"].tolist() == LABELS
        folds = [(fold["true"], fold["pred"]) for _, fold in rows.groupby("fold")]
        f1 = [metrics.f1_score(*fold, average="macro") for fold in folds]
        accuracy = np.mean([metrics.accuracy_score(*fold) for fold in folds])
        found = results.loc[setup, ["macro_f1", "macro_f1_std", "accuracy"]].tolist()
        assert found == pytest.approx([np.mean(f1), np.std(f1, ddof=1), accuracy])
    assert (crossed.predictions.groupby("row")["fold"].nunique() == 1).all()


def test_the_recommendation_is_the_cheapest_that_is_not_clearly_worse(crossed):
    results, chosen = crossed.results, recommended(crossed)
    good = results[results["difference_high"] >= 0]
    assert chosen["llm"].endswith("(1)")
    assert 0 < chosen["tokens_per_row"] == good["tokens_per_row"].min()
    assert "none" not in set(good["llm"])


def test_a_useless_llm_is_not_recommended():
    found = compare(TEXTS, LABELS, llms=at_random(1), decisions=["fused", "llm"], **QUICK)
    assert recommended(found)["llm"] == "none"
    assert found.recommendations["label"]["text"] == "Use bow-svm, with no LLM."


def test_an_interval_is_as_wide_as_the_paired_standard_error_says():
    found = compare(TEXTS, LABELS, scorers=["bow-svm", "support"], folds=2, metric="accuracy")
    rows = found.predictions.assign(right=lambda rows: (rows["true"] == rows["pred"]) * 1)
    right = rows.pivot(index="row", columns="scorer", values="right")
    gaps, worse = right["support"] - right["bow-svm"], found.results.iloc[1]
    expected = gaps.mean() + np.array([-1.96, 0, 1.96]) * gaps.sem()
    columns = ["difference_low", "difference", "difference_high"]
    assert worse[columns].tolist() == pytest.approx(expected, abs=0.012)


def test_folds_are_stratified_fitted_once_and_never_tested_on_their_own_rows():
    CountingScorer.trained_on.clear()
    found = compare(
        TEXTS, LABELS, scorers=CountingScorer(), llms=at_random(0), coverages=[0.5, 0.8]
    )
    rows = found.predictions.drop_duplicates("row")
    counts = pd.crosstab(rows["true"], rows["fold"])
    assert (counts.max(axis=1) - counts.min(axis=1) <= 1).all()
    assert len(CountingScorer.trained_on) == 5
    for trained, (_, tested) in zip(CountingScorer.trained_on, rows.groupby("fold"), strict=True):
        assert not trained & set(tested["text"])
        assert len(trained) == 240 - 48 - 19


def test_coverage_holds_over_seeds_on_long_tailed_labels():
    texts, labels = corpus(500, classes=80, tail=1.3)
    runs = [
        compare(texts, labels, scorers="random", coverages=0.7, random_state=seed).results
        for seed in range(4)
    ]
    assert 0.67 < pd.concat(runs)["coverage"].mean() < 0.76


def test_a_split_by_date_trains_on_the_oldest_and_tests_on_the_newest():
    CountingScorer.trained_on.clear()
    dates = pd.date_range("2020-01-01", periods=240)[::-1]
    found = compare(TEXTS, LABELS, scorers=CountingScorer(), dates=dates)
    assert found.predictions["text"].tolist() == TEXTS[:48]
    assert CountingScorer.trained_on == [set(TEXTS[48 + 19 :])]


def test_a_sample_is_the_same_rows_for_every_set_up():
    llm = always_right(TRUTH)
    found = compare(TEXTS, LABELS, llms=llm, decisions="llm", ask="all", sample=15, **QUICK)
    assert found.results["rows"].tolist() == [15, 15]
    assert set(found.predictions["text"]) == set(map(query_of, llm.prompts))


@pytest.mark.parametrize("decision", ["fused", "llm"])
def test_a_strategy_that_cannot_fit_the_context_is_reported(decision):
    found = compare(
        TEXTS,
        LABELS,
        llms=always_right(TRUTH),
        strategies=["all", "conf"],
        decisions=decision,
        max_prompt_tokens=200,
        **QUICK,
    )
    assert found.results["status"].tolist() == ["ok", "does not fit the context", "ok"]


def test_a_users_template_is_compared_with_the_built_in_one(tmp_path):
    (template := tmp_path / "bare.jinja").write_text("{{ query | quote }} ->")
    llm = always_right(TRUTH)
    found = compare(TEXTS, LABELS, llms=llm, templates=template, decisions="llm", **QUICK)
    assert found.results["template"].tolist() == ["", "", str(template)]
    assert recommended(found)["template"] == str(template)


def test_the_paper_preset_asks_every_row_and_counts_a_failure_as_wrong():
    llm = Scripted(lambda p: "hm" if query_of(p) in TEXTS[:60] else TRUTH[query_of(p)])
    results = compare(TEXTS, LABELS, llms=llm, preset="paper", folds=2).results
    asked = results[results["llm"] != "none"]
    assert asked["strategy"].tolist() == ["all", "limit", "conf"]
    assert np.allclose(asked[["accuracy", "failure_rate", "asked_share"]], [0.75, 0.25, 1])
    assert set(results["scorer"]) == {"bow-svm"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"preset": "paper"}, {"shot_order": "first", "conformal": "lac", "max_classes": 6}),
        ({"top_k": 3, "strategies": "top-k", "decisions": "llm"}, {"top_k": 3}),
        ({"conformal": "aps", "random_state": 4, "coverages": None}, {"random_state": 4}),
    ],
)
def test_the_recommended_commands_parse_and_repeat_what_was_measured(options, expected):
    options = QUICK | {"scorers": "support", "llms": "openai:scripted", "sample": 20} | options
    with ScriptedServer(knowing) as server:
        advice = compare(TEXTS, LABELS, base_url=server.url, **options).recommendations["label"]
    fit = parsed(f"shortlist fit train.csv --label a -o m {advice['fit_options']}")
    classify = parsed(f"shortlist classify m in.csv {advice['classify_options']}")
    assert fit["scorer"] == "support"
    assert {name: (fit | classify)[name] for name in expected} == expected


def test_a_recommendation_from_few_rows_has_their_count_and_a_caution(crossed, tmp_path):
    found = compare(TEXTS[:20], ["a", "b"] * 10, output=tmp_path, **QUICK)
    for text in found.recommendations["label"]["reason"], (tmp_path / "report.html").read_text():
        assert "on 20 held-out rows" in text
        assert "too few rows to rely on" in text
    assert "too few" not in crossed.recommendations["label"]["reason"]


def test_the_min_max_rule_and_the_thirds_follow_the_paper():
    labels = list(np.repeat(list("abcde"), [90, 70, 40, 20, 20]))
    found = compare(TEXTS, labels, scorers="support", preset="paper", folds=2)
    rows = found.predictions[found.predictions["decision"] == "min-max"]
    assert all(predicted == ["a", "b"] for predicted in rows["pred"])
    marks = MultiLabelBinarizer().fit([list("abcde")])
    y, predicted = marks.transform(rows["true"]), marks.transform(rows["pred"])
    line = found.results.set_index("decision").loc["min-max"]
    assert line["macro_f1"] == pytest.approx(metrics.f1_score(y, predicted, average="macro"))
    assert line["high_macro_f1"] == pytest.approx(metrics.f1_score(y[:, 0], predicted[:, 0]))
    assert line[["accuracy", "low_accuracy", "low_recall"]].tolist() == pytest.approx([0, 2 / 3, 0])
    assert not line["recommended"]


def test_multi_label_adds_the_thesis_splits_and_the_array_methods():
    texts, y = tagged(400, 0)
    found = compare(texts, y, multi_label=True, none_label="plain", coverages=0.8, **QUICK)
    assert found.results["split"].tolist() == ["folds", "60/15/15/10", "20/10/60/10"]
    tested = found.predictions.groupby("split")["row"].agg(set)
    assert tested["60/15/15/10"] == tested["20/10/60/10"]
    thesis = [fold for fold in found.experiment.folds if fold.kind == "thesis"]
    sizes = [(len(f.training), len(f.calibration), len(f.test)) for f in thesis]
    assert sizes == [(240, 60, 40), (80, 240, 40)]
    methods = ["binary relevance", "joint", "instance reproduction", "powerset"]
    assert found.curves["method"].unique().tolist() == methods
    curve = found.curves.query("method == 'binary relevance' and epsilon == 0.2")
    for column in ("coverage", "mean_set_size", "set_jaccard"):
        assert np.allclose(curve[column], found.results[column])


def test_fold_models_are_reused_until_they_are_stale_or_damaged(tmp_path):
    def run(labels):
        steps = []
        found = compare(
            TEXTS, labels, output=tmp_path, progress=lambda step, *_: steps.append(step), **QUICK
        )
        return found.results, len({step for step in steps if "Fitting" in step})

    (first, fits), (again, refits) = run(LABELS), run(LABELS)
    assert (fits, refits) == (2, 0)
    pd.testing.assert_frame_equal(first, again)
    next((tmp_path / "models").iterdir()).write_bytes(b"damaged")
    assert run(LABELS)[1] == 1
    assert run(LABELS[::-1])[1] == 2
    assert len(list((tmp_path / "models").iterdir())) == 2


def test_a_budget_holds_for_the_whole_comparison_which_then_resumes(tmp_path):
    with ScriptedServer(knowing) as server:
        options = QUICK | {"llms": "openai:scripted", "base_url": server.url, "output": tmp_path}
        options |= {"decisions": "llm", "ask": "all", "sample": 40}
        bill = compare(TEXTS, LABELS, dry_run=True, **options)
        assert (bill["calls"].tolist(), server.requests) == ([40], [])
        with pytest.raises(JobStopped):
            compare(TEXTS, LABELS, llm_options={"max_requests": 30}, **options)
        assert len(server.requests) == 30
        resumed, replayed = (compare(TEXTS, LABELS, **options) for _ in range(2))
    assert (len(server.requests), resumed.calls, replayed.calls) == (40, 10, 0)
    assert replayed.results["tokens_per_row"].iloc[1] > 0
    pd.testing.assert_frame_equal(resumed.results, replayed.results)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"scorers": "svm"}, "'svm'"),
        ({"folds": 1}, "folds"),
        ({"sample": 0}, "sample"),
        ({"preset": "thesis"}, "'thesis'"),
        ({"splits": "date"}, "dates"),
        ({"coverages": 95}, "95"),
        ({"coverages": {"other": 0.9}}, "'other'"),
        ({"llms": query_of, "strategies": "every"}, "'every'"),
        ({"llm": "local"}, "llms="),
        ({"conformal": "cross"}, "cross"),
    ],
)
def test_a_bad_choice_is_refused_before_any_fit(options, named):
    CountingScorer.trained_on.clear()
    with pytest.raises(ShortlistError, match=named):
        compare(TEXTS, LABELS, **{"scorers": CountingScorer()} | options)
    assert not CountingScorer.trained_on


def test_too_few_rows_of_a_second_class_are_named_as_the_cause():
    with pytest.raises(ShortlistError, match="held out"):
        compare(TEXTS, ["rare"] + ["usual"] * 239, **QUICK)


def test_strategies_without_an_llm_are_warned_of():
    with pytest.warns(UserWarning, match="No LLM"):
        found = compare(TEXTS, LABELS, scorers="support", llms="none", strategies="all", folds=2)
    assert found.results["llm"].tolist() == ["none"]


def test_numbers_blanks_and_spellings_among_the_labels_are_read_as_fit_reads_them(tmp_path):
    numbers = [None if row % 7 == 0 else int(label[1:]) for row, label in enumerate(LABELS)]
    spelt = [label.upper() if row % 3 == 0 else label for row, label in enumerate(LABELS)]
    y = pd.DataFrame({"number": numbers, "spelt": spelt})
    found = compare(["", *TEXTS[1:]], y, output=tmp_path, **QUICK)
    rows = dict(list(found.predictions.groupby("task")))
    assert rows["number"]["true"].tolist() == [n for n in numbers if n is not None]
    assert rows["spelt"]["true"].tolist() == LABELS[1:]
    assert set(rows["spelt"]["pred"]) <= set(LABELS)


def test_a_task_with_no_label_among_a_folds_calibration_rows_is_measured_without_sets():
    y = pd.DataFrame({"kind": LABELS, "rare": ["a", "b"] * 4 + [None] * 232})
    found = compare(TEXTS, y, scorers="support", stratify="kind")
    assert found.results["rows"].tolist() == [240, 8]
    assert found.results["coverage"].isna().tolist() == [False, True]


def test_a_set_up_scores_as_the_estimator_does_on_the_same_rows():
    found = compare(TEXTS, LABELS, coverages=0.8, **QUICK)
    fold, texts, labels = found.experiment.folds[0], np.array(TEXTS), np.array(LABELS)
    held = texts[fold.calibration], labels[fold.calibration]
    clf = ShortlistClassifier("bow-svm", coverage=0.8)
    direct = clf.fit(texts[fold.training], labels[fold.training], calibration=held).classify(
        texts[fold.test]
    )
    rows = found.predictions[found.predictions["fold"] == 1]
    assert rows[direct.columns].to_numpy().tolist() == direct.to_numpy().tolist()


def test_the_command_writes_tables_that_cannot_run_as_formulas(tmp_path):
    data, folder = tmp_path / "results.csv", tmp_path / "out"
    table = {"text": [f"=1+{text}" for text in TEXTS], "kind": LABELS, "odd": ["x", "y"] * 120}
    pd.DataFrame(table).to_csv(data, index=False)
    command = ["compare", str(data), "--text", "text", "--label", "kind", "--label", "odd"]
    command += ["--scorer", "bow-svm", "--folds", "2", "--coverage", "0.8", "--coverage", "0.5"]
    command += ["--coverage", "odd=0.99", "-o"]
    printed = CliRunner().invoke(app, [*command, str(folder)]).stdout
    assert "Recommendation for kind: Use bow-svm, with no LLM." in printed
    assert "out of reach" in printed
    results = pd.read_csv(folder / "results.csv")
    assert results["coverage_asked"].tolist() == ["0.8", "0.5", "auto", "0.99"]
    assert not pd.read_csv(folder / "predictions.csv")["text"].str.startswith("=").any()
    summary = json.loads(CliRunner().invoke(app, [*command, str(folder), "--json"]).stdout)
    assert summary["results"][0]["macro_f1"] == pytest.approx(results["macro_f1"][0])
    assert CliRunner().invoke(app, [*command, str(tmp_path)]).exit_code == 2
    assert len(pd.read_csv(data)) == 240


def test_the_commands_dry_run_prices_the_calls_and_sends_nothing(tmp_path):
    pd.DataFrame({"text": TEXTS, "kind": LABELS}).to_csv(data := tmp_path / "d.csv", index=False)
    with ScriptedServer(knowing) as server:
        command = ["compare", str(data), "--label", "kind", "-o", str(tmp_path / "out")]
        command += ["--preset", "paper", "--folds", "2", "--sample", "10", "--llm", "vllm:scripted"]
        command += ["--base-url", server.url, "--input-price", "1", "--output-price", "2"]
        assert "At most 30 calls" in CliRunner().invoke(app, [*command, "--dry-run"]).stdout
        bill = json.loads(CliRunner().invoke(app, [*command, "--dry-run", "--json"]).stdout)
        assert not server.requests and not server.model_listings
        printed = CliRunner().invoke(app, command).stdout
    assert f"made {len(server.requests)} calls" in printed
    assert 20 <= len(server.requests) <= bill["calls"]
    assert bill["cost"] == pytest.approx((bill["prompt_tokens"] + 2 * bill["reply_tokens"]) / 1e6)
