"""A fitted model at work: texts through the scorer, the sets, the LLM and the decision."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from shortlist.errors import ShortlistError, option_name
from shortlist.model.model import Model
from shortlist.options import PromptOptions
from shortlist.pipeline.parameters import llm_options_of, load_with, open_llm
from shortlist.pipeline.planner import Planner
from shortlist.pipeline.result import Result
from shortlist.pipeline.run import Run
from shortlist.pipeline.weighing import weight_key
from shortlist.scorers.base import Progress, no_progress

if TYPE_CHECKING:
    from shortlist.llm.session import Session


class Pipeline(Planner):
    """A planner that can start jobs. Threads can share it, and it can live as long as a server."""

    @classmethod
    def load(cls, path: str | PathLike[str], **parameters: Any) -> Self:
        """Takes the parameters of `shortlist.load`."""
        model = load_with(path, parameters)
        llm = open_llm(parameters.get("llm"), llm_options_of(parameters))
        return cls(model, PromptOptions.of(model.prompt_options | parameters), llm)

    def replace(self, **changes: Any) -> Self:
        """A new pipeline with another `llm`, or other prompt options."""
        llm = changes.pop("llm", self.llm)
        return type(self)(self.model, replace(self.options, **changes), llm)

    def start(self, progress: Progress = no_progress, session: "Session | None" = None) -> Run:
        """One job. Runs that are given the same open `session` share its budget."""
        return Run(self, progress, session)

    def prepare(self, progress: Progress = no_progress) -> Self:
        """Weigh the LLM and certify the error bound now, and not before the first row."""
        with self.start(progress) as run:
            run.prepare()
        return self

    def run(self, texts: Sequence[str]) -> Result:
        with self.start() as run:
            return run.classify(texts)

    def weighed_model(self, progress: Progress = no_progress) -> Model:
        """The model with this LLM's weights in it, unless the LLM has no lasting identity."""
        if self.llm is None:
            raise ShortlistError(f"There is no LLM to weigh. Name one with {option_name('llm')}.")
        fused = self.replace(decision="fused", max_error=None)
        with fused.start(progress) as run:
            known = fused.recall_weighings().values()
            # One that lost its weight by changing is never asked again, so this is its way back.
            run.prepare(again=fused.generation > 0 and not any(own.weight for own in known))
        self.weighings, names = fused.weighings, [task.name for task in self.model.tasks]
        weights = {
            weight_key(self.asker, names.index(name)): asdict(weighing)
            for name, weighing in self.weighings.items()
            if self.llm.persistent and not weighing.spoilt
        }
        return replace(self.model, weights=self.model.weights | weights)

    def explain(self, text: str, evidence: bool = False) -> dict[str, dict[str, Any]]:
        """For each task: the probabilities, set, prompts, replies and decision. Never weighs."""
        if not text:
            raise ShortlistError("The text is blank. Give a text to explain.")
        pipeline = self.replace(ask="all")
        weighings = pipeline.weighings = dict(self.recall_weighings())
        with pipeline.start() as run:
            # Certifying would take an LLM's calls, but without one it is free.
            pipeline.certificates = self.certificates
            result = run.classify([text], prepare=self.llm is None)
        return {
            own.task.name: result.explained(own, evidence)
            | {
                "prompts": prompts,
                "weight": weighings[own.task.name].weight if own.task.name in weighings else None,
            }
            for own, [prompts] in zip(result.tasks, self.prompts([text]), strict=True)
        }
