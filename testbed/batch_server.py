"""OpenAI's Batch API on the loopback interface, and its answers to a folder's requests.

Scripts are those of `ScriptedServer`, and may also return MISSING or EXPIRED.
"""

import json

from aiohttp import web

from testbed.scripted_server import Answer, Error, ScriptedServer, completion_of

MISSING = object()
EXPIRED = object()


def results_of(requests, script):
    """The lines that answer a file of requests, last first."""
    lines = []
    for request in map(json.loads, reversed(requests.splitlines())):
        outcome = script(request["body"])
        line = {"id": "line", "custom_id": request["custom_id"], "response": None, "error": None}
        if outcome is EXPIRED:
            line["error"] = {"code": "batch_expired", "message": "Not run in time."}
        elif isinstance(outcome, Error):
            error = {name: getattr(outcome, name) for name in ("message", "type", "code", "param")}
            line["response"] = {"status_code": outcome.status, "body": {"error": error}}
        elif outcome is not MISSING:
            answer = outcome if isinstance(outcome, Answer) else Answer(outcome)
            line["response"] = {"status_code": 200, "body": completion_of(request["body"], answer)}
        if outcome is not MISSING:
            lines.append(line)
    return lines


def as_file(lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


def answer_folder(folder, script):
    """Write results.jsonl, and give the number of requests."""
    requests = (folder / "requests.jsonl").read_text()
    (folder / "results.jsonl").write_text(as_file(results_of(requests, script)))
    return len(requests.splitlines())


class BatchServer(ScriptedServer):
    """A batch takes the state `ending` when it is next looked at.

    `on_create` is awaited with the request once a batch is made, and may give another response.
    """

    def __init__(self, script, *, ending="completed", on_create=None):
        super().__init__(script)
        self.ending, self.on_create = ending, on_create
        self.files, self.batches = {}, []

    @property
    def sizes(self):
        return [len(self.files[batch["input_file_id"]].splitlines()) for batch in self.batches]

    def add_routes(self, router):
        router.add_post("/v1/files", self._upload)
        router.add_get("/v1/files/{id}/content", self._download)
        router.add_post("/v1/batches", self._create)
        router.add_get("/v1/batches", self._list)
        router.add_get("/v1/batches/{id}", self._retrieve)

    def _store(self, text):
        self.files[name := f"file-{len(self.files)}"] = text
        return name

    async def _upload(self, request):
        form = await request.post()
        assert form["purpose"] == "batch" and form["file"].filename.endswith(".jsonl")
        return web.json_response({"id": self._store(form["file"].file.read().decode())})

    async def _download(self, request):
        return web.Response(text=self.files[request.match_info["id"]])

    async def _create(self, request):
        asked = await request.json()
        lines = list(map(json.loads, self.files[asked["input_file_id"]].splitlines()))
        assert {(line["method"], line["url"]) for line in lines} == {("POST", asked["endpoint"])}
        assert len({line["custom_id"] for line in lines}) == len(lines)
        assert asked["completion_window"] == "24h"
        self.batches.append(batch := {"id": f"batch-{len(self.batches)}", "status": "validating"})
        batch.update(asked)
        other = await self.on_create(request) if self.on_create else None
        return web.json_response(batch) if other is None else other

    async def _list(self, request):
        """Newest first, and one a page."""
        batches = self.batches[::-1]
        ids = [None, *(batch["id"] for batch in batches)]
        rest = batches[ids.index(request.query.get("after")) :]
        return web.json_response({"object": "list", "data": rest[:1], "has_more": len(rest) > 1})

    async def _retrieve(self, request):
        batch = next((b for b in self.batches if b["id"] == request.match_info["id"]), None)
        if batch is None:
            return web.json_response({"error": {"message": "No such batch."}}, status=404)
        if batch["status"] in ("validating", "in_progress"):
            batch["status"] = self.ending
            if self.ending == "failed":
                batch["errors"] = {"data": [{"message": "Enqueued token limit reached."}]}
            elif self.ending != "in_progress":
                self._finish(batch)
        return web.json_response(batch)

    def _finish(self, batch):
        lines = results_of(self.files[batch["input_file_id"]], self.script)
        for name, good in (("output_file_id", True), ("error_file_id", False)):
            own = [x for x in lines if ((x["response"] or {}).get("status_code") == 200) == good]
            batch[name] = self._store(as_file(own)) if own else None
