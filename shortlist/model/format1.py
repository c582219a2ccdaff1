"""Model files of format 1, brought up to format 2. Frozen: it knows records, and no classes."""

from typing import Any

import numpy as np

_PROMPT_OPTIONS = ("strategy", "shots", "shot_order", "top_k", "max_classes", "max_prompt_tokens")


def upgraded(content: tuple[str, dict[str, Any]]) -> tuple[str, dict[str, Any]]:
    """Both are a record: a name, and a dict that may hold further records."""
    file = content[1]
    model, parameters = file["model"][1], file["parameters"]
    report, tasks = model["report"], [task for _, task in model["tasks"]]
    held = model["calibration_rows"][1]
    from_columns = tasks[0].pop("from_indicator", False)  # a multi-label task is the only one
    columns = {
        "multi_label": "cuts" in tasks[0],
        "text_columns": model.pop("text_columns"),
        "label_columns": report.pop("label_columns", []),
        "indicator_columns": tasks[0]["classes"][1]["values"] if from_columns else None,
    }

    def dataset(texts: list[str], labels: dict[str, list[Any]]) -> tuple[str, dict[str, Any]]:
        ids, origins = np.zeros(len(texts), dtype=np.int64), np.zeros(len(texts), dtype=np.int8)
        return "Dataset", {
            "texts": texts,
            "labels": labels,
            "ids": ids,
            "origins": origins,
        } | columns

    for task in tasks:
        task["counted"] = np.ones(len(task["y"]), dtype=bool)
    report["repeats"] = 0
    nothing = dataset([], {name: [] for name in held["labels"]})
    options = parameters | _as_calibrated(tasks, report["tasks"])
    options |= {"random_state": model.pop("seed"), "multi_label": columns["multi_label"]}
    return "Model", model | {
        "options": ("FitOptions", options),
        "origins": (model["row_numbers"] > report["rows"]).astype(np.int8),  # 1: a correction
        "calibration_rows": dataset(held["texts"], held["labels"]),
        "known": ("KnownTexts", {"corrections": nothing, "recurring": nothing}),
        "prompt_options": {name: parameters[name] for name in _PROMPT_OPTIONS},
        "weights": file["weighings"],
    }


def _as_calibrated(tasks: list[dict[str, Any]], reports: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the parameters as they stood at saving, which need not be those of the sets."""
    levels = {n: "auto" if own["chosen_by_auto"] else own["coverage"] for n, own in reports.items()}
    same = len(set(levels.values())) == 1
    found = {"coverage": next(iter(levels.values())) if same else levels}
    for _, calibration in filter(None, (task["calibration"] for task in tasks)):
        multi_label = calibration["method"] in ("label", "joint")
        found["conformal"] = "lac" if multi_label else calibration["method"]
        found["guarantee"] = calibration["method"] if multi_label else "label"
        found["delta"] = calibration["delta"]
    return found
