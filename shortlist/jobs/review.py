"""A review of a file: its rows go in, and the labelled file or a sheet comes out."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pandas as pd

from shortlist.data.texts import as_text, as_texts
from shortlist.errors import ShortlistError
from shortlist.jobs.corrections import CANDIDATES, CLASSIFY_FIELDS, DRAW, added_to, checked_rows
from shortlist.jobs.inputs import open_texts, present
from shortlist.jobs.job import CHUNK_ROWS
from shortlist.jobs.outputs import check_output, output_file
from shortlist.jobs.sheet import SHEET, sheet_columns, sheet_layout
from shortlist.jobs.tables import write_table
from shortlist.jobs.tables.header import fold
from shortlist.model.file import load_model
from shortlist.model.model import Model, batches
from shortlist.model.task import Task
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.result import CHECKED, file_fields
from shortlist.pipeline.summary import Summary
from shortlist.scorers.base import Progress, no_progress
from shortlist.teaching.audit import AUDIT_FIELDS
from shortlist.teaching.review import Card, Review
from shortlist.teaching.suggestions import MOST_CANDIDATES, Candidate, Suggestion

REVIEWED = "reviewed table"  # not `classify`'s kind, which would replace a person's answers


class ReviewJob:
    """A model and an input, both checked. Decisions go to a log beside `output`.

    For a `sheet`, there is no log, and `output` is where the sheet goes.
    """

    def __init__(
        self,
        model_path: str | Path,
        source: str,
        output: str | Path,
        *,
        text: Sequence[str] | None = None,
        overwrite: bool = False,
        sheet: bool = False,
    ) -> None:
        model = load_model(model_path)
        self.output, self._overwrite, self._saving = str(output), overwrite, threading.Lock()
        self._inputs, self._saved = [model_path, source], (-1, -1)
        others = added_to(model.calibration_rows)
        self.table, self.text_columns = open_texts(source, text, model.text_columns, others)
        self.frame = self.table.read()
        self.columns = self._own_columns(model)
        if schema := self.table.arrow_schema:  # A renewed column may get another type.
            self.table.arrow_schema = [field for field in schema if field.name in self.columns]
        self._check_output(SHEET if sheet else REVIEWED)
        texts = as_texts(self.frame[self.text_columns])
        if not any(texts):
            raise ShortlistError(f"{self.table.name} has no text to review.")
        checked = checked_rows(self.table, self.frame, self.text_columns, model.training_rows())
        self._partly_checked = {
            task.name: self.table.column(name)
            for task in model.tasks
            for name in present(self.table, [f"{task.name}_{CHECKED}"])
            if len(model.tasks) > 1
        }
        log = None if sheet else f"{output}.review.jsonl"
        self.review = Review(model, texts, log, second_look=self._has(model, "suggested"))
        try:
            self.review.adopt(*checked)
        except ShortlistError:
            self.review.log.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.review.log.close()

    def fields(self, card: Card) -> list[tuple[str, str]]:
        """The row's other cells. On a blind row, an earlier label would be a suggestion."""
        model = self.review.model
        labels = [*model.label_columns, *(task.name for task in model.tasks)] if card.blind else []
        hidden = set(map(fold, [*self.text_columns, *labels]))
        cells = self.frame.iloc[card.row]
        shown = ((name, as_text(cells[name])) for name in self.columns if fold(name) not in hidden)
        return [(name, value) for name, value in shown if value]

    def suggestions(self, card: Card) -> dict[str, Suggestion]:
        """For an audit's row, its own two labels come first: the model has learnt the wrong one."""
        if not self.review.queue.second_look:
            return card.suggestions
        tasks = self.review.model.tasks
        return {task.name: self._audited(task, card) for task in tasks}

    def save(self, progress: Progress = no_progress) -> Summary:
        """Write the whole file: a person's labels where there are any, and the model's."""
        review = self.review
        with self._saving:
            with review.lock:
                version, labels = review.log.version, review.queue.answers().labels
                draws = review.queue.draws()
            if version != self._saved:
                pipeline = Pipeline(review.taught(progress))
                self._summary = self._write(pipeline, labels, draws, progress)
                self._saved, self._overwrite = version, False
            return self._summary

    def write_sheet(self, count: int) -> list[Card]:
        """The queue's next rows, for a person to fill in and `--corrections` to read."""
        tasks, cards = self.review.model.tasks, self.review.batch(count)
        if not cards:
            raise ShortlistError(f"Every text in {self.table.name} has a person's label already.")
        added = sheet_columns(tasks, [self.suggestions(card) for card in cards])
        rows = self.frame.loc[[card.row for card in cards], self.columns].reset_index(drop=True)
        layout = sheet_layout(tasks, self.text_columns, [*rows, *added], len(rows))
        with (
            output_file(self.output, SHEET, self._inputs, self._overwrite) as draft,
            write_table(draft, replace(self.table, n_rows=len(rows)), layout) as writer,
        ):
            writer.write(pd.concat([rows, added], axis="columns"))
        return cards

    def _write(
        self, pipeline: Pipeline, labels: dict[int, Any], draws: dict[int, int], progress: Progress
    ) -> Summary:
        review, start, about = self.review, 0, dict[str, Any]()
        with (
            output_file(self.output, REVIEWED, self._inputs, self._overwrite, about) as draft,
            write_table(draft, self.table) as writer,
            pipeline.start(progress) as run,
        ):
            for result in run.stream(batches(review.texts, CHUNK_ROWS)):
                rows = range(start, start := start + len(result.texts))
                added = result.frame(file_fields(), prefixed=True).set_axis(rows)
                for task in review.model.tasks:
                    added[f"{task.name}_{CHECKED}"] = [self._checked(task, r, labels) for r in rows]
                added[DRAW] = [str(draws.get(row, "")) for row in rows]
                writer.write(pd.concat([self.frame.loc[rows, self.columns], added], axis="columns"))
                progress("Labelling", start, len(review.texts))
            about["summary"] = summary = run.summary()
        return summary

    def _checked(self, task: Task, row: int, labels: dict[int, Any]) -> str:
        if row in labels:
            return self.review.as_typed(task, labels[row][task.name])
        # The input may answer some of a row's tasks, which the log cannot hold.
        name = self._partly_checked.get(task.name)
        first = self.review.queue.row_of.get(self.review.queue.keys[row])
        return as_text(self.frame.at[row, name]) if name and first not in labels else ""

    def _has(self, model: Model, field: str) -> bool:
        return bool(present(self.table, [f"{task.name}_{field}" for task in model.tasks]))

    def _own_columns(self, model: Model) -> list[str]:
        """Without those that an earlier command added, which the output renews."""
        if self._has(model, CANDIDATES):
            raise ShortlistError(
                f"{self.table.name} is a review sheet. Its rows were chosen for being doubtful, "
                "so pass it to --corrections, and review the file that it was made from."
            )
        renewed = [CHECKED]
        for fields in (CLASSIFY_FIELDS, AUDIT_FIELDS):  # The first shows whose output this is.
            renewed += fields if self._has(model, fields[0]) else ()
        dropped = {fold(f"{task.name}_{field}") for task in model.tasks for field in renewed}
        columns = [name for name in self.table.columns if fold(name) not in {*dropped, DRAW}]
        added = {fold(f"{task.name}_{field}") for task in model.tasks for field in file_fields()}
        if clashes := [name for name in columns if fold(name) in added]:
            raise ShortlistError(
                f"{self.table.name} already has columns that the output adds: "
                f"{', '.join(map(repr, clashes))}. Rename or remove them."
            )
        return columns

    def _check_output(self, kind: str) -> None:
        """Before a person spends an hour."""
        if kind == SHEET:
            return check_output(self.output, kind, self._inputs, self._overwrite)
        if self.output == "-":
            raise ShortlistError("A review keeps its log beside the output. Give -o a file name.")
        check_output(self.output, kind, self._inputs, self._overwrite)
        name = os.path.basename(self.output)
        with TemporaryDirectory() as folder, write_table(Path(folder, name), self.table):
            return None  # The format is known, and can hold the rows.

    def _audited(self, task: Task, card: Card) -> Suggestion:
        model, own = self.review.model, card.suggestions[task.name]

        def cell(*names: str) -> Any:
            found = present(self.table, names)
            return self.frame.at[card.row, self.table.column(found[0])] if found else None

        def labels(*names: str) -> list[Any]:
            [given] = model.rows(
                [card.text], pd.Series([cell(*names)], name=task.name, dtype=object)
            ).labels[task.name]
            numbers = task.classes.encode((given or []) if task.multi_label else [given])
            return [task.classes.values[number] for number in numbers if number >= 0]

        likelier = labels(f"{task.name}_suggested")
        given = labels(task.name, *(model.label_columns if task.multi_label else ()))
        similar = as_text(cell(f"{task.name}_similar"))
        candidates = {c.label: replace(c, probability=None) for c in own.candidates}
        first = {label: Candidate(label, example=similar, note="likelier") for label in likelier}
        for label in given:
            first[label] = replace(candidates.get(label, Candidate(label)), note="its label now")
        ordered = [*first.values(), *(c for c in candidates.values() if c.label not in first)]
        return Suggestion(ordered[:MOST_CANDIDATES], likelier or given, [])
