"""What a review gains, whether its statistics hold, and how fast its page is.

True labels stand in for the person. The page's parts need Chromium.
"""

import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import SHARED, cli, read, run_parts, show

from shortlist import ShortlistClassifier
from shortlist.pipeline.pipeline import Pipeline
from shortlist.scorers.base import EmbeddingCache
from shortlist.teaching.review import Review
from testbed.browser import chromium, review_command
from testbed.corpus import corpus, word


def answer(review, labels, count, learn_every):
    if review.waiting:
        review.learn(quick=True)
    for number in range(1, count + 1):
        card = review.next()
        review.answer(card.row, labels[card.row])
        if number % learn_every == 0:
            review.learn(quick=number < count)


def outcome(model, texts, labels):
    """For each text: whether its label is right, and whether its set holds the truth."""
    [own] = Pipeline(model).run(texts).tasks
    truth = own.task.encode(labels)
    return own.correct(truth), own.task.covered(own.sets, truth)


def unanswered(review):
    return np.setdiff1d(review.queue.rows, list(review.queue.answers().labels))


def banking(options):
    """Banking77's test file from bare names, learning after every 50 answers"""
    frame, cache = read("banking77", "test"), EmbeddingCache()
    texts, labels = frame.text.str.strip().tolist(), frame.label.tolist()
    for seed in range(options.seeds):
        start = ShortlistClassifier(classes=sorted(set(labels)), random_state=seed).fit()
        review = Review(start.model_, texts, cache=cache)
        for answers in (300, 600):
            answer(review, labels, 300, learn_every=50)
            right, covered = outcome(model := review.taught(), texts, labels)
            [estimate], rest = review.accuracy().values(), unanswered(review)
            show(
                seed=seed,
                answers=answers,
                random=len(review.queue.answers().drawn),
                file_right=right.mean(),
                rest_right=right[rest].mean(),
                interval=f"{estimate.low:.3f} to {estimate.high:.3f}",
                promised=model.tasks[0].calibration.coverage,
                rest_covered=covered[rest].mean(),
            )


def sheets(options):
    """The same by sheets, with `teach` after each: six of 100 rows, and one of 600"""
    frame, cache = read("banking77", "test"), EmbeddingCache()
    texts, labels = frame.text.str.strip().tolist(), frame.label.tolist()
    for size in (100, 600):
        model = ShortlistClassifier(classes=sorted(set(labels))).fit().model_
        for _ in range(600 // size):
            review = Review(model, texts, cache=cache)
            for card in review.batch(size):
                review.answer(card.row, labels[card.row])
            model = review.taught()
        (right, covered), calibration = outcome(model, texts, labels), model.tasks[0].calibration
        show(
            sheet=size,
            answers=len(model.known.corrections),
            random=calibration.rows,
            file_right=right.mean(),
            promised=calibration.coverage,
            rest_covered=covered[unanswered(review)].mean(),
        )


def simulated(options):
    """Reviews of 300 synthetic texts from 6 names and synonyms: 100 answers, two rounds"""
    names = [f"c{number:03d}" for number in range(6)]
    classes = pd.DataFrame({"label": names, "synonyms": [word(f"{n}/0") for n in range(6)]})
    model = ShortlistClassifier("lexical", classes=classes).fit().model_
    runs = []
    for seed in range(options.reviews):
        texts, labels = corpus(300, 6, seed, signal=0.45)
        review = Review(model, texts)
        answer(review, labels, 100, learn_every=50)
        taught, rest = review.taught(), unanswered(review)
        new_texts, new_labels = corpus(200, 6, seed + 10_000, signal=0.45)
        right, covered = outcome(taught, texts + new_texts, labels + new_labels)
        [estimate], truth = review.accuracy().values(), right[rest].mean()
        runs.append(
            {
                "random": len(review.queue.answers().drawn),
                "promised": taught.tasks[0].calibration.coverage,
                "new_covered": covered[300:].mean(),
                "rest_covered": covered[rest].mean(),
                "new_right": right[300:].mean(),
                "rest_right": truth,
                "estimate": estimate.estimate,
                "width": estimate.high - estimate.low,
                "interval_holds": estimate.low <= truth <= estimate.high,
            }
        )
    runs = pd.DataFrame(runs)
    show(reviews=len(runs), **runs.mean(), new_covered_error=runs.new_covered.sem())


# Milliseconds from a key to the frame after the one that shows its effect.
_STOPWATCH = """() => {
    window.timings = [];
    let pressed = null;
    addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
    new MutationObserver(() => {
        const start = pressed, learning = Boolean(document.getElementById("learning").textContent);
        pressed = null;
        const stop = () => timings.push([performance.now() - start, learning]);
        if (start !== null) requestAnimationFrame(() => setTimeout(stop));
    }).observe(document.getElementById("options"), { childList: true });
}"""


def speed(options):
    """100,000 job titles and 3,007 classes, in Chromium"""
    rng, titles = random.Random(0), read("jobs", "train").title.tolist()
    words = " ".join(titles).split()
    texts = [f"{rng.choice(titles)} {rng.choice(words)} {n}" for n in range(100_000)]
    names = read("jobs", "classes").label.tolist()
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        model, source = options.jobs_model or Path(folder, "model"), Path(folder, "titles.csv")
        pd.DataFrame({"text": texts}).to_csv(source, index=False)
        if not options.jobs_model:
            classes = SHARED / "data/jobs/classes.csv"
            cli("fit", "--classes", classes, "--label", "occupation", "-o", model)
        started = time.perf_counter()
        with review_command(model, source, "-o", Path(folder, "out.csv")) as (_, url):
            show(seconds_to_open=time.perf_counter() - started)
            page, times = browser.new_page(), {"next row": [], "type-ahead": []}
            page.goto(url)
            page.wait_for_selector("#card:not([hidden])")
            page.evaluate(_STOPWATCH)

            # On a busy machine, the page's own CPU time says more than the clock.
            tools = page.context.new_cdp_session(page)
            tools.send("Performance.enable", {"timeDomain": "threadTicks"})

            def cpu():
                metrics = tools.send("Performance.getMetrics")["metrics"]
                return next(1000 * own["value"] for own in metrics if own["name"] == "TaskDuration")

            def press(key, kind):
                before = cpu()
                page.keyboard.press(key)
                page.wait_for_timeout(150)
                while not (timing := page.evaluate("timings.pop()")):
                    page.wait_for_timeout(50)
                times[kind].append([*timing, cpu() - before])

            for _ in range(60):
                for letter in rng.choice([name for name in names if name[:3].isalpha()])[:3]:
                    press(letter, "type-ahead")
                press("Enter", "next row")
    for kind, own in times.items():
        for learning, part in pd.DataFrame(own, columns=["ms", "on", "cpu"]).groupby("on"):
            median, p95, most = part.ms.quantile([0.5, 0.95, 1])
            figures = {"median": median, "p95": p95, "most": most, "most_cpu": part.cpu.max()}
            show(kind=kind, learning=learning, keys=len(part), **figures, load=os.getloadavg()[0])


if __name__ == "__main__":
    run_parts(__doc__, [banking, sheets, simulated, speed], seeds=2, reviews=200, jobs_model="")
