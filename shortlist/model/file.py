"""The model file. `RECORDS` is its format: names in the code can change, and those here cannot."""

import warnings
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from shortlist.conformal.drift import DriftReference
from shortlist.conformal.groups import GroupThreshold
from shortlist.conformal.multilabel import BinaryRelevance, SharedThreshold
from shortlist.conformal.single import CrossSets, MarginalSets, MondrianSets
from shortlist.data.class_list import ClassList, ListedClass
from shortlist.data.corrections import KnownTexts
from shortlist.data.dataset import Dataset
from shortlist.data.labels import Classes
from shortlist.data.links import Link
from shortlist.data.texts import Text
from shortlist.errors import ShortlistWarning, option_name
from shortlist.model import archive, format1
from shortlist.model.calibrating import calibrate
from shortlist.model.logistic import Logistic
from shortlist.model.model import Model
from shortlist.model.multi import MultiLabelTask
from shortlist.model.scoring import TrainedScorer, encoder_server
from shortlist.model.single import SingleLabelTask
from shortlist.model.task import Calibration, Truth, Tuning
from shortlist.options import SET_OPTIONS, EncoderOptions, FitOptions, PromptOptions
from shortlist.scorers import restore_scorer, saved_state
from shortlist.scorers.base import EmbeddingCache, Scorer

_TASK = "name subject classes descriptions y counted tuning confidence_model calibration listed"
# A record's name in the file, its class, and its keys: `key=attribute` where the two differ.
# A key that is added later needs a default in the class, for the files that lack it.
RECORDS: dict[str, tuple[type, str]] = {
    "Model": (
        Model,
        "options scorer fold_scorers tasks links texts row_numbers origins groups calibration_rows "
        "known unfamiliar_below familiarity fingerprint report prompt_options weights",
    ),
    "Dataset": (
        Dataset,
        "texts labels ids origins dates multi_label text_columns label_columns indicator_columns "
        "listed label_form",
    ),
    "ClassList": (ClassList, "entries"),
    "ListedClass": (ListedClass, "label description synonyms parent code"),
    "Text": (Text, "cells"),
    "KnownTexts": (KnownTexts, "corrections recurring"),
    "Classes": (Classes, "values"),
    "Link": (Link, "fine coarse pairs"),
    "TrainedScorer": (TrainedScorer, "scorer trained"),
    "SingleLabelTask": (SingleLabelTask, _TASK),
    "MultiLabelTask": (MultiLabelTask, f"{_TASK} cuts none"),
    "Truth": (Truth, "y labelled unseen"),
    "Tuning": (Tuning, "rows log_probabilities nearest truth"),
    "Logistic": (Logistic, "weights"),
    "Calibration": (Calibration, "coverage method delta predictor rows drift backtest"),
    "DriftReference": (DriftReference, "edges share_below rows"),
    "MarginalSets": (MarginalSets, "method threshold boosts"),
    "MondrianSets": (MondrianSets, "group_of groups"),
    "CrossSets": (CrossSets, "fold_scores needed"),
    "BinaryRelevance": (BinaryRelevance, "scores groups"),
    "SharedThreshold": (SharedThreshold, "scores threshold"),
    "GroupThreshold": (GroupThreshold, "threshold rank rows short"),
}
_NAMES = {kind: name for name, (kind, _) in RECORDS.items()}


def save_model(model: Model, path: str | PathLike[str]) -> None:
    """The file holds labelled texts, and no LLM, server, template or key."""
    archive.write(Path(path), model, _as_record)


def load_model(path: str | PathLike[str], **fit_options: Any) -> Model:
    """No code in the file is run. Another coverage or method than the model's applies at once."""
    ready = partial(_ready, where=EncoderOptions.of(fit_options))
    model = archive.read(Path(path), _from_record, format1.upgraded, ready)
    changed = {n: v for n, v in fit_options.items() if v != getattr(model.options, n)}
    of_sets = {name: changed[name] for name in SET_OPTIONS if name in changed}
    if of_sets and len(model.calibration_rows):
        model, changed = calibrate(model, **of_sets), dict.fromkeys(changed.keys() - of_sets)
        for message in model.report["warnings"]:
            warnings.warn(message, ShortlistWarning, stacklevel=3)
    for name in changed:
        later = "calibrate or fit" if name in SET_OPTIONS else "fit"
        message = f"{option_name(name)} has no effect on this model until you call {later}."
        warnings.warn(message, ShortlistWarning, stacklevel=3)
    return model


def _ready(model: Model, where: EncoderOptions) -> Model:
    # Whatever else a file may name, such as an LLM or a template's path, is dropped.
    allowed = model.prompt_options.keys() & PromptOptions().saved()
    model = replace(model, prompt_options={name: model.prompt_options[name] for name in allowed})
    cache = EmbeddingCache() if model.fold_scorers else None
    model = replace(model, options=replace(model.options, **vars(where)))
    for trained in (model.scorer, *model.fold_scorers):
        trained.scorer.cache = cache
        if server := encoder_server(where):
            trained.scorer.connect(server)
    return model


def attributes(name: str) -> dict[str, str]:
    """A record's attributes, by their keys in the file."""
    return {key.split("=")[0]: key.split("=")[-1] for key in RECORDS[name][1].split()}


def _as_record(value: Any) -> archive.Record:
    if isinstance(value, Scorer):
        return "Scorer", dict(zip(("kind", "state"), saved_state(value), strict=True))
    if isinstance(value, FitOptions):
        return "FitOptions", value.saved()
    name = _NAMES[type(value)]
    return name, {key: getattr(value, attribute) for key, attribute in attributes(name).items()}


def _from_record(name: str, state: dict[str, Any]) -> Any:
    if name == "Scorer":
        return restore_scorer(state["kind"], state["state"])
    if name == "FitOptions":
        return FitOptions.of(state)
    own = attributes(name)
    return RECORDS[name][0](**{own[key]: value for key, value in state.items()})
