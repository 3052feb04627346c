"""As much of Weights & Biases' server as its real SDK needs to log a run and to resume it."""

import json

from aiohttp import web

HISTORY = "wandb-history.jsonl"


class FakeWandb:
    def __init__(self):
        self.rows, self.run_ids, self.bodies = [], set(), []
        self.app = web.Application()
        self.app.router.add_post("/graphql", self._query)
        self.app.router.add_post("/files/{rest:.*}", self._stream)
        self.app.router.add_put("/uploads/{rest:.*}", self._upload)

    async def _upload(self, request):
        self.bodies.append(await request.text())
        return web.Response()

    async def _query(self, request):
        self.bodies.append(body := await request.json())
        query, given = body["query"], body.get("variables") or {}
        project = {"id": "1", "name": "tests", "entity": {"id": "1", "name": "me"}}
        if "upsertBucket" in query:
            self.run_ids.add(given["name"])
            bucket = {"id": "1", "name": given["name"], "displayName": "a", "project": project}
            data = {"upsertBucket": {"bucket": bucket, "inserted": True}}
        elif "createRunFiles" in query:
            files = [
                {"name": name, "uploadUrl": f"{request.url.origin()}/uploads/{name}"}
                for name in given["files"]
            ]
            data = {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        elif "RunResumeStatus" in query:
            data = {"model": project | {"bucket": self._stored(given["name"])}}
        else:
            data = {"viewer": {"id": "1", "entity": "me", "username": "me", "flags": "{}"}}
        return web.json_response({"data": data})

    def _stored(self, run_id):
        if run_id not in self.run_ids:
            return None
        return {
            "id": "1",
            "name": run_id,
            "config": "{}",
            "wandbConfig": '{"t": 1}',
            "summaryMetrics": "{}",
            "historyLineCount": len(self.rows),
            "historyTail": json.dumps([json.dumps(row) for row in self.rows[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
        }

    async def _stream(self, request):
        self.bodies.append(body := await request.json())
        if history := body.get("files", {}).get(HISTORY):
            self.rows[history["offset"] :] = map(json.loads, history["content"])
        return web.json_response({"exitcode": None, "limits": {}})
