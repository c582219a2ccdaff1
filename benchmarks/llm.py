"""What the LLM stage gains and spends on the food recall titles."""

import tempfile

import numpy as np
from common import FOOD_COVERAGE, food, plain_recipe, read, run_parts, show, split, timed
from sklearn.metrics import f1_score

from shortlist import ShortlistClassifier
from shortlist.pipeline.fusion import fit_fusion
from shortlist.pipeline.weighing import Weigher
from testbed.corpus import Scripted, always_wrong, at_random, query_of

TASK = "product-category"


def held_out_product_categories(scorer="hybrid", **parameters):
    test, train = split(food(), 1500)
    clf = ShortlistClassifier(scorer, coverage=0.95, task="food products", **parameters)
    return clf.fit(train.title, train[TASK]), test


def paired_interval(differences):
    draws = np.random.default_rng(0).choice(differences, (4000, len(differences))).mean(axis=1)
    return np.quantile(draws, [0.05, 0.95]).round(4).tolist()


def scripted(_):
    """Scripted LLMs, which test the weighing and say nothing of real ones."""
    # A title that stands twice with two labels has no one right answer.
    test, calibration, train = split(food().drop_duplicates("title"), 1000, 565)
    recipe, ratios = plain_recipe(), []
    for task, coverage in FOOD_COVERAGE.items():
        truth = {
            row.title.strip(): row[task] for _, row in food().drop_duplicates("title").iterrows()
        }
        clf = ShortlistClassifier(coverage=coverage)
        clf.fit(train.title, train[task], calibration=(calibration.title, calibration[task]))
        alone = clf.classify(test.title)
        right = (alone.pred == test[task]).to_numpy()
        listed = [y in members[:20] for y, members in zip(test[task], alone.set, strict=True)]
        frame = clf.set_params(llm=Scripted(lambda p, t=truth: t[query_of(p)])).classify(test.title)
        chars = frame.attrs["summary"]["tasks"][task]["prompt_chars_per_row"]
        theirs = recipe.run(train, calibration, test, "title", task, coverage)[
            "prompt_chars_per_row"
        ]
        ratios.append(theirs / chars)
        gain = (frame.pred == test[task]).mean() - right.mean()
        show(
            task=task,
            share_of_possible_gain=gain / np.mean(listed & ~right),
            prompt_chars_per_row=chars,
            recipe=theirs,
            ratio=ratios[-1],
        )
        if task == TASK:
            useless(clf, test, right.mean(), truth)
    show(geometric_mean_ratio=np.exp(np.mean(np.log(ratios))))


def useless(clf, test, accuracy, truth):
    for name, llms in (("random", map(at_random, range(40))), ("wrong", [always_wrong(truth)])):
        changes, stopped, calls = [], [], []
        for llm in llms:
            weighing = clf.set_params(llm=llm).pipeline().prepare().weighings[TASK]
            stopped.append(weighing.weight == 0)
            calls.append(weighing.questions)
            changes.append(clf.score(test.title, test[TASK]) - accuracy if weighing.weight else 0)
        show(
            llm=name,
            runs=len(calls),
            stopped=sum(stopped),
            mean_calls=np.mean(calls),
            worst_change=min(changes),
        )


def real(options):
    """A real LLM, fused, against none, on 1,500 held-out rows of product-category."""
    clf, test = held_out_product_categories()
    alone = clf.predict(test.title)
    with tempfile.TemporaryDirectory() as cold:
        clf.set_params(llm=options.llm, cache_dir=options.cache_dir or cold)
        _, weighing_seconds = timed(clf.weigh)
        show(weighing_seconds=weighing_seconds, **clf.weighings_[TASK])
        frame, seconds = timed(clf.classify, test.title)
    summary, truth = frame.attrs["summary"], test[TASK].to_numpy()
    gains = (frame.pred == truth).to_numpy().astype(int) - (alone == truth)
    show(
        llm=options.llm,
        accuracy_alone=(alone == truth).mean(),
        accuracy_fused=(frame.pred == truth).mean(),
        gain_interval_90=paired_interval(gains),
        macro_f1_alone=f1_score(truth, alone, average="macro"),
        macro_f1_fused=f1_score(truth, frame.pred, average="macro"),
        asked=summary["tasks"][TASK]["asked"],
        prompt_tokens_per_row=summary["prompt_tokens"] / len(test),
        rows_per_second=len(test) / seconds,
    )


def headline(options):
    """The defaults against the paper's set-up, on the same LLM and rows, caches cold."""
    papers = {
        "shots": "random",
        "shot_order": "first",
        "decision": "llm",
        "ask": "all",
        "reply": "free",
        "max_classes": None,
    }
    speeds = {}
    for name, parameters in (("ours", {}), ("paper", {"scorer": "bow-svm", **papers})):
        clf, test = held_out_product_categories(llm=options.llm, **parameters)
        warm_up, test = test[-1:], test[: options.rows]
        with tempfile.TemporaryDirectory() as cold:
            clf.set_params(cache_dir=cold).explain(warm_up.title.iloc[0])
            if name == "ours":
                show(weighing_seconds=timed(clf.weigh)[1], **clf.weighings_[TASK])
            frame, seconds = timed(clf.classify, test.title)
        summary = frame.attrs["summary"]
        speeds[name] = len(test) / seconds
        show(
            set_up=name,
            rows_per_second=speeds[name],
            accuracy=(frame.pred == test[TASK]).mean(),
            macro_f1=f1_score(test[TASK], frame.pred, average="macro"),
            calls=summary["calls"],
            prompt_tokens_per_row=summary["prompt_tokens"] / len(test),
            failures=summary["tasks"][TASK]["failures"],
        )
    show(ratio=speeds["ours"] / speeds["paper"])


def forms(options):
    """Shot order and prompt form, on training rows that the scorer doubts, five classes each."""
    clf, _ = held_out_product_categories(max_classes=5, llm=options.llm)
    for form in options.forms.split(","):
        for order in options.orders.split(","):
            clf.set_params(shot_order=order, llm_options={"form": form})
            pipeline = clf.set_params(cache_dir=options.cache_dir or None).pipeline()
            with pipeline.llm.session() as session:
                (prompter,) = pipeline.prompters
                tuning = prompter.task.tuning
                cases = [
                    c
                    for ((_, c),) in Weigher(pipeline.asker, [0]).questions()
                    if tuning.probabilities[c.row].max() < 0.8
                ]
                cases = cases[: options.rows]
                replies = session.submit([case.question for case in cases])
                answers = [
                    prompter.read(c, r.result()) for c, r in zip(cases, replies, strict=True)
                ]
            priors = [prompter.prior(tuning.probabilities, case) for case in cases]
            truths = [prompter.true_option(tuning.truth.y, c.row, c.options) for c in cases]
            evidence = [answer.evidence for answer in answers]
            fusion, z = fit_fusion(priors, evidence, truths)
            rows = list(zip(priors, evidence, truths, strict=True))
            hits = np.mean(
                [
                    [p.argmax() == t, e.argmax() == t, fusion.posterior(p, e).argmax() == t]
                    for p, e, t in rows
                ],
                axis=0,
            )
            show(
                form=form,
                order=order,
                rows=len(rows),
                scorer=hits[0],
                llm_alone=hits[1],
                fused=hits[2],
                weight=fusion.weight,
                z=z,
            )


def strategies(options):
    """ALL, LIMIT and CONF on hazard-category: every row asked, free replies, the reply final."""
    train, (test, _) = read("food", "train"), split(read("food", "valid"), options.rows)
    clf = ShortlistClassifier(coverage=0.95, task="food hazards").fit(
        train.title, train["hazard-category"]
    )
    show(strategy="no LLM", accuracy=clf.score(test.title, test["hazard-category"]))
    clf.set_params(
        llm=options.llm,
        decision="llm",
        ask="all",
        reply="free",
        cache_dir=options.cache_dir or None,
    )
    for strategy in ("all", "limit", "conf"):
        frame = clf.set_params(strategy=strategy).classify(test.title)
        truth, task = test["hazard-category"], frame.attrs["summary"]["tasks"]["hazard-category"]
        show(
            strategy=strategy,
            accuracy=(frame.pred == truth).mean(),
            coverage=np.mean([y in members for y, members in zip(truth, frame.set, strict=True)]),
            **{name: task[name] for name in ("mean_set_size", "mean_prompt_chars", "failures")},
        )


if __name__ == "__main__":
    run_parts(
        __doc__,
        [scripted, real, headline, forms, strategies],
        llm="local",
        rows=100,
        cache_dir="",
        forms="chat,completion",
        orders="first,last",
    )
