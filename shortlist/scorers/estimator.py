"""Any scikit-learn classifier or pipeline as a scorer, fitted or not."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import logit, softmax
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.utils import get_tags

from shortlist.errors import ShortlistError
from shortlist.scorers.base import Progress, State, Target, TrainingSet
from shortlist.scorers.baseline import BaselineScorer, Folds, Logits
from shortlist.scorers.scaling import Scaling, fit_scaling
from shortlist.scorers.stems import BagOfStems

# Trees and neighbours give hard zeros, which no temperature could soften.
_LEAST_PROBABILITY = 1e-6
_MAX_DENSE_STEMS = 2_000
_PROBE_ROWS = 200


class EstimatorScorer(BaselineScorer):
    """Wraps a classifier that has `predict_proba` or `decision_function`.

    An unfitted one is cloned for each task, and for each label of a multi-label task. A fitted
    one is used as it is. It may have seen the training rows, so `held_out_is_honest` is False.
    """

    kind = "estimator"

    def __init__(self, estimator: Any) -> None:
        scores = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
        if isinstance(estimator, type) or not scores:
            raise ShortlistError(
                f"Cannot use {estimator!r} as a scorer. Give a scorer's name, or an instance of a "
                "scikit-learn classifier that has predict_proba or decision_function."
            )
        self.estimator = copy.deepcopy(estimator)
        self.held_out_is_honest = not hasattr(estimator, "classes_")

    def _train(self, data: TrainingSet, folds: Folds, progress: Progress) -> list[Logits]:
        self._names = [list(target.names) for target in data.targets]
        self._multi_label = [target.multi_label for target in data.targets]
        try:
            if self.held_out_is_honest:
                self._reads_text = _reads_text(self.estimator, data.texts)
                return super()._train(data, folds, progress)
            if len(data.targets) > 1:
                raise ValueError(
                    f"it is already fitted, so it serves one label column, not {len(data.targets)}"
                )
            self._bag: BagOfStems | None = None
            self._models: list[Any] = [self.estimator]
            return [self.logits(data.take(held).texts) for _, held in folds]
        except (ValueError, TypeError) as error:
            advice = "" if self.held_out_is_honest else " A fitted one must take raw texts."
            raise ShortlistError(
                f"Cannot use this {type(self.estimator).__name__} as the scorer: "
                f"{str(error)[:400].rstrip('.')}.{advice}"
            ) from error

    def learn(self, data: TrainingSet) -> None:
        texts, reads_text = data.texts, self._reads_text
        max_stems = None if reads_text or _takes_sparse(self.estimator) else _MAX_DENSE_STEMS
        self._bag = None if reads_text else BagOfStems.fit(texts, idf=True, max_stems=max_stems)

        def fit(inputs: Any, y: np.ndarray) -> Any:
            learner = _seeded(self.estimator, data.seed) if len(set(y)) > 1 else DummyClassifier()
            return learner.fit(inputs, y)

        def fit_task(target: Target) -> Any:
            y = target.y
            if target.multi_label:
                inputs = self._inputs(texts)
                return [fit(inputs, label.astype(int)) if label.any() else None for label in y.T]
            labelled = np.flatnonzero(y >= 0)
            inputs = self._inputs(data.take(labelled).texts)
            return fit(inputs, np.array(target.names)[y[labelled]]) if len(labelled) else None

        self._models = [fit_task(target) for target in data.targets]

    def _inputs(self, texts: Sequence[str]) -> Any:
        if self._bag is None:
            return list(texts)
        features = self._bag.transform(texts)
        return features if _takes_sparse(self.estimator) else features.toarray()

    def logits(self, texts: Sequence[str]) -> Logits:
        inputs = self._inputs(texts)
        tasks = []
        for model, names, multi in zip(self._models, self._names, self._multi_label, strict=True):
            logits = np.full((len(texts), len(names)), -np.inf)
            if model is None or not len(texts):
                pass
            elif not multi:
                logits = _class_logits(model, inputs, names)
            elif isinstance(model, list):
                for label, binary in enumerate(model):
                    if binary is not None:
                        logits[:, [label]] = _label_logits(binary, inputs, 1)
            else:
                logits = _label_logits(model, inputs, len(names))
            tasks.append(logits)
        return tasks

    def _fit_scaling(self, logits: np.ndarray, y: np.ndarray) -> Scaling:
        return fit_scaling(logits, y, sharpen=self.held_out_is_honest)

    def state(self) -> State:
        from skops import io

        advice = "Save the whole ShortlistClassifier with joblib.dump instead."
        try:
            archive = io.dumps([self.estimator, self._models])
        except Exception as error:  # skops passes on whatever a foreign object raises
            raise ShortlistError(f"This scorer cannot be saved: {error}. {advice}") from error
        if untrusted := io.get_untrusted_types(data=archive):
            raise ShortlistError(
                f"A model file cannot hold {', '.join(untrusted)}, since loading it would not be "
                f"safe. {advice}"
            )
        tasks = {"names": self._names, "multi_label": self._multi_label}
        return self._stored({"skops": archive, "bag": self._bag and self._bag.state(), **tasks})

    @classmethod
    def from_state(cls, state: State) -> Self:
        from skops import io

        model = state["model"]
        if untrusted := io.get_untrusted_types(data=model["skops"]):
            raise ShortlistError(
                f"This model holds {', '.join(untrusted)}, which is not safe to load. Fit it again."
            )
        estimator, models = io.loads(model["skops"])
        self = cls(estimator)
        self._models, self._bag = models, model["bag"] and BagOfStems.from_state(model["bag"])
        self._names, self._multi_label = model["names"], model["multi_label"]
        return self._restored(state)


def _reads_text(estimator: Any, texts: Sequence[str]) -> bool:
    parts = [estimator, *estimator.get_params(deep=True).values()]
    # A FrozenEstimator hides its parameters, and a user's own step declares nothing: try those.
    if any(hasattr(part, "build_analyzer") for part in parts):
        return True
    sample = np.resize(np.array(texts[:_PROBE_ROWS], dtype=object), _PROBE_ROWS).tolist()
    try:
        probe = clone(estimator)
        if hasattr(probe, "steps") and len(probe) > 1:
            probe = probe[:1]
        probe.fit(sample, np.arange(_PROBE_ROWS) % 2)
    except (ValueError, TypeError):
        return False
    return True


def _takes_sparse(estimator: Any) -> bool:
    return bool(get_tags(estimator).input_tags.sparse)


def _seeded(estimator: Any, seed: int) -> Any:
    settings = estimator.get_params(deep=True)
    unset = [name for name in settings if name.endswith("random_state") and settings[name] is None]
    return clone(estimator).set_params(**dict.fromkeys(unset, seed))


def _class_logits(model: Any, inputs: Any, names: Sequence[str]) -> np.ndarray:
    if hasattr(model, "predict_proba"):
        own = np.asarray(model.predict_proba(inputs))
    else:
        margins = model.decision_function(inputs)
        own = softmax(np.column_stack([0 * margins, margins]) if margins.ndim == 1 else margins, 1)
    if own.shape[1:] != (len(model.classes_),):
        raise ValueError(f"its scores have the shape {own.shape}, and not one column a class")
    columns = _match_classes(model.classes_, names)
    matched = columns >= 0
    probabilities = np.zeros((len(own), len(names)))
    np.add.at(probabilities.T, columns[matched], own[:, matched].T)
    # Belief in a class outside the task is doubt. Renormalising would turn it into confidence.
    known = np.unique(columns[matched])
    doubt = own[:, ~matched].sum(axis=1, keepdims=True) / len(known)
    logits = np.full_like(probabilities, -np.inf)
    logits[:, known] = np.log(probabilities[:, known] + doubt + _LEAST_PROBABILITY)
    return logits


def _match_classes(classes: Sequence[Any], names: Sequence[str]) -> np.ndarray:
    """Each class's place among the names, or -1. An exact spelling wins."""
    exact = {name: place for place, name in enumerate(names)}
    loose = {name.strip().casefold(): place for name, place in exact.items()}
    spelt = [str(each) for each in classes]
    columns = np.array([exact.get(each, loose.get(each.strip().casefold(), -1)) for each in spelt])
    if (columns < 0).all():
        raise ValueError(
            f"none of its classes, such as {spelt[:3]}, is among the labels, such as {names[:3]}"
        )
    return columns


def _label_logits(model: Any, inputs: Any, n_labels: int) -> np.ndarray:
    """Log-odds from a binary classifier, or from one with an output a label, in their order."""
    if hasattr(model, "predict_proba"):
        output = model.predict_proba(inputs)
        if isinstance(output, list):
            pairs = zip(output, model.classes_, strict=True)
            output = np.column_stack([part[:, -1] * (classes[-1] == 1) for part, classes in pairs])
        elif n_labels == 1 and output.shape[1] == 2:
            output = output[:, 1:]
        logits = logit(np.clip(output.astype(float), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    else:
        logits = np.column_stack([model.decision_function(inputs)])
    if logits.shape[1] != n_labels:
        raise ValueError(f"it scores {logits.shape[1]} labels, and the task has {n_labels}")
    return logits
