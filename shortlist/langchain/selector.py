"""A text's shots as examples for LangChain's few-shot prompt templates."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.example_selectors import BaseExampleSelector

from shortlist.classifier import ShortlistClassifier
from shortlist.data.labels import Label, flat_labels, label_columns
from shortlist.errors import ShortlistError
from shortlist.langchain.escaping import escape_for_caller
from shortlist.langchain.inputs import model_of, text_of
from shortlist.langchain.shots import LabelledText, check_count, cut_to, find_shots, task_number
from shortlist.retrievers.shots import SHOTS_PER_CLASS


class ShortlistExampleSelector(BaseExampleSelector):
    """The shots of the input's conformal set, each as {text_key: ..., label_key: ...}.

    `k` fixes their number, `task` names one of several tasks, and `input_key` names the prompt's
    variable that holds the text. No LLM is called.
    """

    def __init__(
        self,
        classifier: ShortlistClassifier,
        *,
        k: int | None = None,
        task: str | None = None,
        input_key: str | None = None,
        text_key: str = "text",
        label_key: str = "label",
    ) -> None:
        task_number(classifier, task)
        self.classifier, self.k, self.task = classifier, check_count("k", k), task
        self.input_key, self.text_key, self.label_key = input_key, text_key, label_key
        self._added: dict[str, list[LabelledText]] = {}

    def add_example(self, example: dict[str, Any]) -> None:
        """Add a shot to this selector. The classifier and its sets stay as they are."""
        task = model_of(self.classifier).tasks[task_number(self.classifier, self.task)]
        text = text_of(example.get(self.text_key))
        (cells,) = label_columns([example.get(self.label_key)], task.multi_label).values()
        typed, classes = flat_labels(cells, task.multi_label), task.classes
        labels = [classes.values[n] if (n := classes.number(each)) >= 0 else each for each in typed]
        if not text or not labels:
            raise ShortlistError(
                f"An example needs a text under {self.text_key!r} and a label under "
                f"{self.label_key!r}, and this one is {str(example)[:200]}."
            )
        self._added[text] = [LabelledText(text, text, label, labels) for label in labels]

    def select_examples(self, input_variables: dict[str, Any]) -> list[dict[str, Any]]:
        return self._select(input_variables, escape_for_caller())

    async def aselect_examples(self, input_variables: dict[str, Any]) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self._select, input_variables, escape_for_caller())

    def _select(
        self, variables: dict[str, Any], escape: Callable[[str], str]
    ) -> list[dict[str, Any]]:
        columns = model_of(self.classifier).text_columns
        text = text_of(variables, self.input_key, columns)
        shots = find_shots(self.classifier, self.task, text, self.k)
        if shots and self._added:
            shots = self._with_added(text, shots)
        examples = []
        for shot in cut_to(shots, self.k):
            label = shot.label if len(shot.labels) == 1 else "|".join(map(str, shot.labels))
            label = escape(label) if isinstance(label, str) else label
            examples.append({self.text_key: escape(shot.excerpt), self.label_key: label})
        return examples

    def _with_added(self, text: str, shots: list[LabelledText]) -> list[LabelledText]:
        """Added examples compete for their label's places, and lead where no shot is as near."""
        added = dict(self._added)
        texts = list(dict.fromkeys([*added, *(shot.text for shot in shots)]))
        scorer = model_of(self.classifier).scorer.scorer
        nearness = dict(zip(texts, scorer.similarity([text], texts)[0].tolist(), strict=True))
        nearest_shot = max(nearness[shot.text] for shot in shots)

        rivals: dict[Label, list[LabelledText]] = defaultdict(list)
        for example in (example for of_text in added.values() for example in of_text):
            rivals[example.label].append(example)
        places: dict[Label, list[LabelledText]] = defaultdict(list)
        for shot in shots:
            places[shot.label].append(shot)

        def nearest(examples: list[LabelledText], count: int) -> list[LabelledText]:
            return sorted(examples, key=lambda example: -nearness[example.text])[:count]

        leaders = [of_text[0] for key, of_text in added.items() if nearness[key] >= nearest_shot]
        chosen = [replace(leader, in_set=True) for leader in nearest(leaders, SHOTS_PER_CLASS)]
        for label, held in places.items():
            entrants = rivals[label] + [shot for shot in held if shot.text not in added]
            winners = nearest(entrants, max(len(held), SHOTS_PER_CLASS))
            chosen += [replace(winner, in_set=held[0].in_set) for winner in winners]
        if self.k:  # the losers make up the number
            chosen += [replace(added.get(shot.text, [shot])[0], in_set=False) for shot in shots]
        distinct: dict[str, LabelledText] = {}
        for example in chosen:
            distinct.setdefault(example.text, example)
        return list(distinct.values())
