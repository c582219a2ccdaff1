"""report.html: one page that needs no network and runs no script."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shortlist import __version__
from shortlist.data.labels import Label
from shortlist.eval import charts
from shortlist.eval.metrics import per_class
from shortlist.eval.options import METRICS
from shortlist.eval.predictions import Predictions
from shortlist.evidence import Evidence
from shortlist.files import atomic_path
from shortlist.jobs.outputs import sealed

_MOST_CORRELATED, _MOST_PAIRS, _EXAMPLES = 12, 8, 2
_LONGEST_PROMPT, _LONGEST_EXAMPLE = 4_000, 300
_MOST_ROWS_SEARCHED = 2_000


@dataclass(frozen=True)
class Page:
    """One task's part of a report."""

    name: str
    found: Predictions  # of the model, or of the recommended set-up
    measured: dict[str, Any]  # its figures, scorer and split
    curves: pd.DataFrame
    with_llm: dict[str, Predictions]  # of every set-up that has an LLM, by name
    texts: list[str]
    evidence: Evidence
    held_out: np.ndarray  # the rows that the evidence was not learnt from
    results: pd.DataFrame | None = None  # of a comparison

    @cached_property
    def classes(self) -> pd.DataFrame:
        return per_class(self.found)

    def correlation(self) -> pd.DataFrame:
        """Of the commonest labels, over all labelled rows."""
        labels = self.found.labels
        columns = np.argsort(-labels.support, kind="stable")[:_MOST_CORRELATED]
        truth = labels.indicator([row for row in labels.rows if row is not None])[:, columns]
        return pd.DataFrame(truth.toarray(), columns=labels.classes.array()[columns]).corr()

    def prompts(self) -> dict[str, tuple[str, Any]]:
        """Each distinct sample prompt, with its set-up's name and the reply."""
        prompts: dict[str, tuple[str, Any]] = {}
        for name, (prompt, reply) in ((n, p.sample) for n, p in self.with_llm.items() if p.sample):
            if (extra := len(prompt) - _LONGEST_PROMPT) > 0:
                half = _LONGEST_PROMPT // 2
                prompt = f"{prompt[:half]}\n[{extra:,} characters left out here]\n{prompt[-half:]}"
            prompts.setdefault(prompt, (name, reply))
        return prompts

    def confusions(self) -> Iterator[tuple[Label | None, Label | None, int, list[str]]]:
        """The label missed and the one added (in multi-label, one may be None), rows, examples."""
        pairs, wrong = defaultdict(list), self.found.frame[~self.found.correct]
        # In a text that the evidence was learnt from, any rare word points to the true class.
        wrong = wrong.sort_values("row", key=lambda rows: ~rows.isin(self.held_out), kind="stable")
        for row, true, predicted in wrong[["row", "true", "pred"]].itertuples(index=False):
            for missed in [label for label in true if label not in predicted] or [None]:
                for added in [label for label in predicted if label not in true] or [None]:
                    pairs[missed, added].append(self.texts[row])
        for pair, texts in sorted(pairs.items(), key=lambda item: -len(item[1]))[:_MOST_PAIRS]:
            yield *pair, len(texts), list(dict.fromkeys(texts))[:_EXAMPLES]

    def marked(self, text: str, true: Label, predicted: Label) -> Iterator[tuple[str, str]]:
        """The text in pieces, each with "true" or "predicted" where it points to that class."""
        text = text if len(text) <= _LONGEST_EXAMPLE else text[:_LONGEST_EXAMPLE] + "…"
        found = zip(("true", "predicted"), self._spans([text] * 2, [true, predicted]), strict=True)
        done = 0
        for start, end, kind in sorted((*span, kind) for kind, spans in found for span in spans):
            if start >= done:
                yield from [(text[done:start], ""), (text[start:end], kind)]
                done = end
        yield text[done:], ""

    def no_evidence_share(self) -> float:
        """Of the held-out rows' true labels, the share to which no word of the text points."""
        frame = self.found.frame[self.found.frame["row"].isin(self.held_out)]
        pairs = frame[["row", "true"]].explode("true").dropna()
        pairs = pairs.sample(min(len(pairs), _MOST_ROWS_SEARCHED), random_state=0)
        spans = self._spans([self.texts[row] for row in pairs["row"]], list(pairs["true"]))
        return pd.Series([not own for own in spans], dtype=float).mean()

    def _spans(self, texts: list[str], labels: list[Label]) -> list[list[tuple[int, int]]]:
        numbers = self.found.labels.classes.encode(labels)
        numbers[numbers >= self.evidence.weights.shape[0]] = -1  # never seen in training
        return self.evidence.spans(texts, numbers.tolist())


def write_report(path: Path, title: str, basis: str, pages: list[Page], **more: Any) -> None:
    more |= {"charts": charts, "metrics": METRICS, "version": __version__}
    more |= {"title": title, "basis": basis, "pages": pages}
    html = charts.TEMPLATES.get_template("report.html").render(more)
    with atomic_path(path) as draft:
        draft.write_bytes(sealed(html.encode(errors="replace")))
