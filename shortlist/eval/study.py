"""The labelled rows of a comparison, their folds, and the coverages that these allow."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from shortlist.classifier import ShortlistClassifier
from shortlist.data.labels import indicator_names
from shortlist.errors import ShortlistError, require_choice
from shortlist.eval import splits
from shortlist.eval.judged import Answers
from shortlist.eval.splits import Fold
from shortlist.model import inputs
from shortlist.model.calibrating import Promise
from shortlist.model.coverage import Request, coverage_requests, for_each_task, obstacle
from shortlist.model.model import Rows
from shortlist.model.schema import find_schemas

MIN_ROWS = 20


@dataclass(frozen=True)
class Study:
    template: ShortlistClassifier  # unfitted, with the parameters that all set-ups share
    rows: Rows  # each class in one spelling, so that the folds agree on it
    answers: dict[str, Answers]

    @classmethod
    def of(cls, X: Any, y: Any, template: ShortlistClassifier) -> Self:
        multi_label = template.multi_label
        rows = inputs.labelled_rows(X, y, multi_label)
        inputs.refuse_mixed_up(X, rows, multi_label)
        usable = rows.usable()
        if len(usable) < MIN_ROWS:
            raise ShortlistError(
                f"{len(usable)} rows have both a text and a label, and a comparison needs at "
                f"least {MIN_ROWS}. Label more rows."
            )
        schemas, _ = find_schemas(
            rows.take(usable),
            rows.take([]),
            subjects=template.task,
            descriptions=template.descriptions,
            multi_label=multi_label,
            columns=indicator_names(y) if multi_label else None,
            none_label=template.none_label,
        )
        answers, labels = {}, {}
        for schema in schemas:
            pairs = zip(rows.texts, rows.labels[schema.name], strict=True)
            column = [label if text else None for text, label in pairs]
            own = answers[schema.name] = Answers.of(
                column, schema.classes, multi_label, schema.none
            )
            labels[schema.name] = [row if multi_label else row and row[0] for row in own.labels]
        study = cls(template, Rows(rows.texts, labels), answers)
        study.promise(dict.fromkeys(answers, "auto"))  # refuses a wrong method before any fit
        return study

    @property
    def seed(self) -> int:
        return int(self.template.random_state or 0)

    def pair(self, chosen: np.ndarray) -> tuple[list[str], pd.DataFrame]:
        """Texts and labels, as `fit` takes them."""
        rows = self.rows.take(chosen)
        if self.template.multi_label:
            return rows.texts, pd.Series(*rows.labels.values(), dtype=object)
        return rows.texts, pd.DataFrame(rows.labels, dtype=object)

    def folds(
        self, kinds: Sequence[str], count: int, stratify: Any, dates: Any, sample: int | None
    ) -> list[Fold]:
        usable = self.rows.usable()
        if not isinstance(count, Integral) or not 2 <= count <= len(usable):
            raise ShortlistError(f"folds must be from 2 to {len(usable)}, not {count!r}.")
        if sample is not None and (not isinstance(sample, Integral) or sample < 1):
            raise ShortlistError(f"sample must be a whole number above 0, not {sample!r}.")
        if not kinds:
            kinds = ["folds" if dates is None else "date"]
            kinds += ["thesis"] if self.template.multi_label and dates is None else []
        if ("date" in kinds) != (dates is not None):
            raise ShortlistError("The split 'date' and dates (--date) go together. Give both.")
        strata, folds = self._strata(stratify), []
        for kind in kinds:
            require_choice("split", kind, splits.SPLITS)
            if kind == "folds":
                folds += splits.cross_validation(usable, strata, count, self.seed)
            elif kind == "date":
                folds += splits.by_date(usable, inputs.row_dates(dates, self.rows), self.seed)
            else:
                folds += splits.thesis_splits(usable, strata, self.seed)
        self._require_two_classes(folds)
        return folds if sample is None else splits.sampled(folds, sample, self.seed)

    def requests(self, coverages: Any) -> dict[str, list[Request]]:
        """Each task's coverages, from one or several, or from a mapping of tasks to those."""
        names = list(self.answers)
        return {
            name: [coverage_requests(level, [name])[0] for level in listed(levels) or ["auto"]]
            for name, levels in zip(
                names, for_each_task("coverage", coverages, names, "auto"), strict=True
            )
        }

    def promise(self, requests: dict[str, Request]) -> Promise:
        clf = self.template
        if clf.conformal == "cross":
            raise ShortlistError(
                "A comparison holds out its own calibration rows, so it cannot use the cross "
                "method. Choose lac, aps, raps or mondrian."
            )
        return inputs.promise_of(
            list(requests), requests, clf.conformal, clf.guarantee, clf.delta, clf.multi_label
        )

    def obstacle(self, task: str, request: Request, folds: Sequence[Fold]) -> str:
        """Why some fold cannot have this coverage, or "" if all can."""
        if not isinstance(request, float):
            return ""
        answers, promise = self.answers[task], self.promise({task: request})
        for fold in folds:
            held = sum(answers.labels[row] is not None for row in fold.calibration)
            if cause := obstacle(
                request, answers.target(fold.training), held, promise.method, promise.delta
            ):
                return cause
        return ""

    def _require_two_classes(self, folds: Sequence[Fold]) -> None:
        for name, column in self.rows.labels.items() if not self.template.multi_label else ():
            for fold in folds:
                if len({column[row] for row in fold.training} - {None}) < 2:
                    raise ShortlistError(
                        f"Once test and calibration rows are held out, {name!r} has fewer than 2 "
                        "classes left to train on. Label more rows of its rarer classes."
                    )

    def _strata(self, stratify: Any) -> list[Any]:
        if stratify is None:
            stratify = min(self.answers, key=lambda name: len(self.answers[name].classes))
        if isinstance(stratify, str):
            require_choice("label column to stratify on", stratify, self.answers)
            return self.rows.labels[stratify]
        if len(strata := list(stratify)) != len(self.rows):
            raise ShortlistError(f"There are {len(self.rows)} texts and {len(strata)} strata.")
        return strata


def listed(value: Any) -> list[Any]:
    """One value or several, without repeats."""
    several = isinstance(value, list | tuple | np.ndarray)
    unique: list[Any] = []
    for item in value if several else [value]:
        if item not in unique:
            unique.append(item)
    return unique
