"""Stands in for a model when there is none: a server that speaks OpenAI's protocol, and goes by a few words."""

import json
import re
import time
from contextlib import suppress
from typing import Any

from waypost.examples.scripted_model import Completions

SECONDS_PER_WORD = 0.05
WANTS_REFUND = re.compile("refund|money|broke|lost", re.IGNORECASE)


def next_move(messages: list[dict[str, Any]]) -> str | tuple[str, dict[str, Any]]:
    """Words, or a tool with its arguments."""
    last = messages[-1]["content"]
    if last.startswith("[System notice]"):
        if reason := last.partition("Their reason: ")[2]:
            return f"I am sorry, my colleague has declined the refund: {reason}"
        return "The refund did not go through." if "failed" in last else "Good news: your refund is on its way."
    if messages[-1]["role"] == "user":
        return "list_orders", {}
    if not last.startswith("["):
        is_new = "has not finished" in last
        return f"I have {'' if is_new else 'already '}asked a colleague to approve the refund, and will tell you here."
    orders, asked = json.loads(last), next(one["content"] for one in reversed(messages) if one["role"] == "user")
    troubled = [order for order in orders if order["status"] not in ("delivered", "refunded")]
    if troubled and WANTS_REFUND.search(asked):
        return "refund", {"order": troubled[0]["id"]}
    return "Here are your orders." + "".join(f"\n{one['item']}, €{one['paid']}: {one['status']}" for one in orders)


class Script(Completions):
    def handle(self) -> None:
        with suppress(ConnectionError):  # A worker that is killed hangs up.
            super().handle()

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        if not request.get("stream"):  # Only summaries are asked for whole.
            summary = {"role": "assistant", "content": "The customer asked about their orders."}
            self.wfile.write(self._body("chat.completion", message=summary, finish_reason="stop").encode())
        elif isinstance(move := next_move(request["messages"]), str):
            for word in re.findall(r"\s*\S+", move):
                self._chunk({"content": word})
                time.sleep(SECONDS_PER_WORD)
            self._chunk({}, "stop")
        else:
            function = {"name": move[0], "arguments": json.dumps(move[1])}
            call = {"index": 0, "id": f"call_{time.time_ns()}", "type": "function", "function": function}
            self._chunk({"tool_calls": [call]}, "tool_calls")

    def _chunk(self, delta: dict[str, Any], finish_reason: str | None = None) -> None:
        body = self._body("chat.completion.chunk", delta=delta, finish_reason=finish_reason)
        self.wfile.write(f"data: {body}\n\n".encode() + b"data: [DONE]\n\n" * bool(finish_reason))

    def _body(self, kind: str, **choice: Any) -> str:
        fixed = {"id": "scripted", "object": kind, "created": 1, "model": "scripted"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2} if choice["finish_reason"] else None
        return json.dumps(fixed | {"choices": [{"index": 0, **choice}], "usage": usage})
