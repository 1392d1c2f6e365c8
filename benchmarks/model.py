"""A model on loopback that answers at once, and keeps its connections open as a provider does."""

import json
from typing import Any

from waypost.examples.scripted_model import Completions


def reply(request: dict[str, Any]) -> dict[str, Any]:
    """With a tool on offer, it counts up to the number that ends the task, one call a turn."""
    if "tools" not in request:
        return {"content": "Yes."}
    task, last = request["messages"][0], request["messages"][-1]
    done = int(last["content"]) if last["role"] == "tool" else 0
    if f"Count to {done + 1}." in task["content"]:
        return {"content": "Done."}
    function = {"name": "count_on", "arguments": json.dumps({"number": done})}
    return {"content": None, "tool_calls": [{"id": f"call_{done}", "type": "function", "function": function}]}


class InstantModel(Completions):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self) -> None:
        request = json.loads(asked := self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant"} | reply(request)
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        answer = {"id": "instant", "object": "chat.completion", "created": 1, "model": request["model"]}
        usage = {"prompt_tokens": len(asked) // 4, "completion_tokens": 20, "total_tokens": len(asked) // 4 + 20}
        body = json.dumps(answer | {"choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
