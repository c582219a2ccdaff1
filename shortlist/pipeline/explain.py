"""Every stage's result for one text."""

from typing import Any

import numpy as np

from shortlist.pipeline.outcome import FIELDS
from shortlist.pipeline.run import Run

_CLASSES_SHOWN = 5


def explain(run: Run, text: str) -> dict[str, dict[str, Any]]:
    """For each task. `run` must ask on every row, and have its plan."""
    explained = {}
    for outcome, [prompts] in zip(run.outcomes([text]), run.questions.prompts([text]), strict=True):
        task, scored = outcome.task, outcome.scored[0]
        shown = max(_CLASSES_SHOWN, int(outcome.sets[0].sum()))
        weighing = run.plan.weighings.get(task.name)
        fields = (*FIELDS, "reason", "scorer_pred")
        explained[task.name] = {field: outcome.listed(field, run.model)[0] for field in fields} | {
            "probabilities": [
                [task.classes.values[number], float(scored[number])]
                for number in np.argsort(-scored, kind="stable")[:shown]
            ],
            "prompts": prompts,
            "replies": [reply.text for _, reply in outcome.exchanges],
            "weight": weighing and weighing.weight,
        }
    return explained
