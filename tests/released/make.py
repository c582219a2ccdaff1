"""Write this release's stored files, with the results that later releases must get from them.

    python -m tests.released.make

Run it once for each new format version, and never rewrite an older folder.
"""

import json
from pathlib import Path

from shortlist import ShortlistClassifier, load
from shortlist.datasets import load_sample
from shortlist.model.archive import FORMAT_VERSION

TRAIN, NEW = load_sample()
LOCAL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"


def results(path):
    clf = load(path)
    frame = clf.classify(NEW.title).round(3)
    return {"rows": frame.to_dict("records"), "prompts": clf.prompts(NEW.title[:1])}


def main():
    folder = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    folder.mkdir()
    rows = TRAIN[::2]
    tagged = list(zip(rows.hazard, rows["product"], strict=True))
    models = {
        "hybrid": (ShortlistClassifier(), rows[["hazard", "product"]]),
        "mondrian": (ShortlistClassifier("bow-svm", conformal="mondrian"), rows.hazard),
        "cross": (ShortlistClassifier("tfidf-lr", conformal="cross"), rows.hazard),
        "multi-label": (ShortlistClassifier("lexical", multi_label=True), tagged),
        "joint": (ShortlistClassifier("support", multi_label=True, guarantee="joint"), tagged),
    }
    for name, (clf, y) in models.items():
        clf.fit(rows.title, y).save(folder / f"{name}.zip")
    kinds = TRAIN.assign(kind=TRAIN.hazard.str[0] < "f")
    listed = ShortlistClassifier("lexical", classes=sorted(set(TRAIN.hazard)))
    fitted = {
        "linked": ShortlistClassifier("lexical", coverage=0.8).fit(
            kinds.title,
            kinds[["hazard", "kind"]],
            corrections=(NEW.title[:1], {"hazard": ["fraud"]}),
        ),
        "taught": listed.fit(rows.title[:10], rows.hazard[:10]).teach(TRAIN.title),
    }
    for name, clf in fitted.items():
        clf.save(folder / f"{name}.zip")
    for name in (*models, *fitted):
        (folder / f"{name}.json").write_text(json.dumps(results(folder / f"{name}.zip")) + "\n")
    clf = load(folder / "mondrian.zip", llm=LOCAL, cache_dir=folder / "journal")
    clf.weigh().save(folder / "mondrian.zip")
    clf.set_params(decision="llm", ask="all").classify(NEW.title)


if __name__ == "__main__":
    main()
