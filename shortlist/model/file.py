"""What a model file holds. Its records' names and fields are the format: see `storage`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shortlist.conformal.drift import DriftReference
from shortlist.conformal.groups import GroupThreshold
from shortlist.conformal.multilabel import BinaryRelevance, SharedThreshold
from shortlist.conformal.single import CrossSets, MarginalSets, MondrianSets
from shortlist.data.labels import Classes
from shortlist.model import archive
from shortlist.model.hierarchy import Link
from shortlist.model.logistic import Logistic
from shortlist.model.model import Model, Rows
from shortlist.model.multi import MultiLabelTask
from shortlist.model.scoring import TrainedScorer
from shortlist.model.single import SingleLabelTask
from shortlist.model.task import Calibration, Truth, Tuning


@dataclass(frozen=True)
class ModelFile:
    model: Model
    parameters: dict[str, Any]
    weighings: dict[str, dict[str, Any]]

    def write(self, path: Path) -> None:
        archive.write(path, self)

    @staticmethod
    def read(path: Path) -> "ModelFile":
        return archive.read(path, _RECORDS)


_RECORDS = (
    BinaryRelevance,
    Calibration,
    Classes,
    CrossSets,
    DriftReference,
    GroupThreshold,
    Link,
    Logistic,
    MarginalSets,
    Model,
    ModelFile,
    MondrianSets,
    MultiLabelTask,
    Rows,
    SharedThreshold,
    SingleLabelTask,
    TrainedScorer,
    Truth,
    Tuning,
)
