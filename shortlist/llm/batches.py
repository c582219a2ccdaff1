"""Questions asked in batches, at half price.

A job is first rehearsed: nothing is sent, and each question that the journal lacks is noted and
fails. A batch of those fills the journal, and the next rehearsal gets further. The job itself then
runs as it always does, on recorded replies.
"""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from shortlist.errors import JobStopped, option_name
from shortlist.llm.backends.base import (
    FREE_REPLY_TOKENS,
    AskAgain,
    Call,
    Question,
    Reply,
    RequestFailed,
    digest,
)
from shortlist.llm.backends.errors import ServerError
from shortlist.llm.backends.http import OpenAIBackend, Request
from shortlist.llm.batch_api import BatchAPI
from shortlist.llm.batch_files import BatchFolder, Line, Round, Unanswered, name_of
from shortlist.llm.journal import Journal
from shortlist.llm.sender import BudgetSpent, Sender
from shortlist.llm.session import Session
from shortlist.scorers.base import Progress, no_progress

# The weighing, the rows, and what failed or went missing.
MOST_ROUNDS = 3
_REFUSALS = "what a job's batches have refused"


@contextmanager
def collected(
    sessions: Iterable[object], rehearse: Callable[[], object], progress: Progress = no_progress
) -> Iterator[None]:
    """Fetch in batches all that `rehearse` asks of these sessions, for the same work in the block.

    `rehearse` must keep nothing that it learns, since most of its replies are stand-ins.
    """
    own = [s for s in sessions if isinstance(s, BatchSession) and s.needs_batches]
    try:
        for session in own:
            session.begin()
        active, unanswered = own, []
        while active:
            rehearse()
            active = [session for session in active if session.send()]
            for session in list(active):
                try:
                    session.receive(progress)
                except Unanswered as error:
                    unanswered.append(str(error))
                    active.remove(session)
            active = [session for session in active if session.round < MOST_ROUNDS]
        if unanswered:
            raise JobStopped(" ".join(unanswered) + " Then run the same command again.")
        for session in own:
            session.end_rehearsals()
        yield
    finally:
        for session in own:
            session.needs_batches = True


class BatchSession(Session):
    """Answers from the journal alone. It is used within `collected`."""

    needs_batches = True
    _backend: OpenAIBackend

    def __init__(self, sender: Sender, journal: Journal) -> None:
        super().__init__(sender, journal)
        self._options, self._ended = sender.gate.options, threading.Event()
        folder = self._options.batch_dir
        self._service = (
            BatchFolder(folder) if folder else BatchAPI(self._backend, journal, self._ended)
        )
        self.round, self._rehearsing = 0, False
        # By each question's name in a batch.
        self._noted: dict[str, Question] = {}
        self._requests: dict[str, Request] = {}
        self._failures: dict[str, str] = {}
        self._called: set[str] = set()

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        super().__exit__(*error)

    def begin(self) -> None:
        refusals = self._journal.recall(_REFUSALS) or {}
        self._backend.take_refusals(refusals)
        self.round, self._failures = 0, dict.fromkeys(refusals.get("too_long", ()), "too_long")
        self.needs_batches, self._rehearsing = False, True

    def end_rehearsals(self) -> None:
        self._rehearsing = False
        self._noted.clear()
        self._journal.remember(_REFUSALS, {})

    def _accept(self, question: Question, config: Any) -> Future[Reply]:
        if self.needs_batches:
            raise RuntimeError("In batch mode, questions are asked within `collected`.")
        key = self._journal.key(question)
        name = digest([key.hex(), self._backend.reply_cap(question.longest_replies)])[:40]
        found = self._find(key, question)
        reply = found or Reply(failure=self._failures.get(name, "server_error"))
        if not self._rehearsing:
            self._count(name, reply, recorded=bool(found))
        elif not found and reply.failure != "too_long":
            self._noted[name] = question
            self.usage.calls += name not in self._called and self.round < MOST_ROUNDS
            self._called.add(name)
        future: Future[Reply] = Future()
        future.set_result(reply)
        return future

    def _count(self, name: str, reply: Reply, recorded: bool) -> None:
        self._advise(reply)
        if recorded and name not in self._called:
            self.usage.cached += 1
        elif reply.failure:
            self.usage.failures[reply.failure] += 1
        self._called.discard(name)
        if not recorded and reply.failure != "too_long":
            self.usage.note(
                f"Some questions have no reply after {MOST_ROUNDS} rounds of batches, so their "
                "rows keep the scorer's label. The same job, run again, asks only those."
            )

    def send(self) -> bool:
        """Start a round with what the last rehearsal lacked, or find it under way."""
        if not self._noted:
            return False
        call, self._requests = Call(self.usage.note), {}
        for name, question in self._noted.items():
            # Half of a surrogate pair, as a cut emoji leaves, cannot be sent.
            prompt = question.prompt.encode(errors="replace").decode()
            self._requests[name] = self._backend.request(replace(question, prompt=prompt), call)
        lines = {
            name: {"method": "POST", "url": f"/v1{request.path}", "body": request.body}
            for name, request in self._requests.items()
        }
        self.round = self._service.send(Round(self.round + 1, lines, self._afford))
        return True

    def _afford(self, names: Iterable[str]) -> None:
        """A batch cannot be stopped at a budget, so one that would pass it is not sent."""
        backend, options, usage = self._backend, self._options, self.usage
        questions = [self._noted[name] for name in names]
        batch = f"The next batch has {len(questions):,} requests"
        most = options.max_requests
        if most is not None and usage.requests + len(questions) > most:
            budget = f"{option_name('max_requests')} ({most})"
            raise BudgetSpent(f"Stopped at {budget}. {batch}, and was not sent. Raise the limit.")
        if options.max_cost is not None:
            prompts = sum(backend.count_tokens(q.prompt + "".join(q.labels)) for q in questions)
            caps = (backend.reply_cap(q.longest_replies) or FREE_REPLY_TOKENS for q in questions)
            replies = sum(max(cap, self._sender.longest_reply) for cap in caps)
            cost = self._sender.price(prompts, replies) or 0.0
            if (usage.cost or 0.0) + cost > options.max_cost:
                raise BudgetSpent(
                    f"Stopped at {option_name('max_cost')} (${options.max_cost:g}), having spent "
                    f"${usage.cost:.4f}. {batch}, may cost ${cost:.4f}, and was not sent. Raise "
                    "the limit."
                )

    def receive(self, progress: Progress) -> None:
        """Record the round's replies. What failed or is missing is noted again by the next."""
        stops: list[JobStopped] = []
        causes: list[str] = []
        for lines in self._service.receive(progress):
            # Replies first: they show that the schema works, and outrank a second line's error.
            for line in sorted(lines, key=lambda line: _outcome(line)[0] != 200):
                if request := self._requests.pop(name_of(line), None):
                    try:
                        self._record(line, request)
                    except RequestFailed as error:
                        self._failures[name_of(line)] = error.failure
                        self._sender.bill(*error.tokens)
                        causes.append(error.cause)
                    except AskAgain:
                        causes.append("something in it was refused")
                    except JobStopped as error:
                        stops.append(error)
        # The next round may be another process's, which must not repeat what was refused.
        too_long = [name for name, failure in self._failures.items() if failure == "too_long"]
        self._journal.remember(_REFUSALS, self._backend.refusals() | {"too_long": too_long})
        if stops:
            raise stops[0]
        if causes or self._requests:
            self.usage.note(
                f"Of the {len(self._noted):,} requests of round {self.round}, "
                f"{len(self._requests):,} are missing from the results and {len(causes):,} failed"
                + (f", the first with: {causes[0]}." if causes else ".")
            )
        self._noted.clear()

    def _record(self, line: Line, request: Request) -> None:
        self.usage.requests += 1
        question, (status, body) = self._noted[name_of(line)], _outcome(line)
        if status != 200 and "batch_expired" in json.dumps(body):
            raise RequestFailed("the batch expired", "timeout")
        error = None if status == 200 else ServerError(status, body, {}, request.prompt)
        reply = self._backend.reply_to(request, error or body, Call(self.usage.note))
        self._sender.bill(reply.prompt_tokens, reply.reply_tokens)
        self._failures[name_of(line)] = reply.failure
        cap = self._backend.reply_cap(question.longest_replies)
        self._journal.add(self._journal.key(question), reply, cap)


def _outcome(line: Line) -> tuple[int, Any]:
    """The status and the body. OpenAI puts a request's error in the response, vLLM beside it."""
    response = line["response"] if isinstance(line.get("response"), dict) else {}
    status = response.get("status_code")
    status = status if isinstance(status, int) else 200
    if error := line.get("error"):
        return 500 if status == 200 else status, error
    return status, response.get("body")
