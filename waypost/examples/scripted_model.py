"""The demo's stand-in for a language model: a server on loopback that speaks OpenAI's protocol and follows a script.

It understands nothing. All around it is real: the requests, their metering, and the tool calls that it asks for.
"""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Message = dict[str, Any]

LABEL = "(Scripted for the demo, not written by a model.)"
PLAN = [
    {"instruction": "List the customer's orders.", "tools": ["demo.list_orders"]},
    {"instruction": "Refund in full the order that was lost or arrived broken.", "tools": ["demo.refund_order"]},
]
# By customer: the order that went wrong.
REFUNDS = {"Example Bakery": {"order": "A-2", "amount": "100.00"}, "Sample Garage": {"order": "B-1", "amount": "45.00"}}
FIX = 'def total(prices, discount=0):\n    """The discount is in per cent."""\n    return sum(prices) * (100 - discount) / 100\n'  # noqa: E501
CODING: list[tuple[str, dict[str, str]]] = [
    ("run_tests", {}),
    ("read_file", {"path": "prices.py"}),
    ("write_file", {"path": "prices.py", "text": FIX}),
    ("run_tests", {}),
]


def reply(request: dict[str, Any]) -> Message:
    """A plan if one is asked for. Otherwise the coder's or the shop's tools that are on offer, and then an answer."""
    if "response_format" in request:
        return {"content": json.dumps({"steps": PLAN})}
    offered = [tool["function"]["name"] for tool in request.get("tools", ())]
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    if coding := [(name, given) for tool, given in CODING for name in offered if name.endswith(tool)]:
        done = len(results)
        return _call(*coding[done], number=done) if done < len(coding) else {"content": f"Fix the discount. {LABEL}"}
    customer = next((name for name in REFUNDS if name in json.dumps(request["messages"])), "")
    script = {"list_orders": {"customer": customer}, "refund_order": REFUNDS.get(customer)}
    calls = [(name, given) for tool, given in script.items() for name in offered if tool in name and customer]
    if len(results) < len(calls):
        return _call(*calls[len(results)], number=len(results))
    refund = re.search(r"RF-\w+", "".join(results))
    answer = f"{f'The refund {refund[0]} is on its way.' if refund else 'No refund was made.'} {LABEL}"
    if "final_answer" in offered:
        report = {"outcome": "done", "result": f"{''.join(results)} {LABEL}"}
        return _call("final_answer", {"answer": report}, number=len(results))
    return {"content": answer}


def _call(name: str, arguments: Any, number: int) -> Message:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}]}


class Completions(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        asked = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(asked)
        message = {"role": "assistant"} | reply(request)
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        taken, given = len(asked) // 4, len(json.dumps(message)) // 4
        usage = {"prompt_tokens": taken, "completion_tokens": given, "total_tokens": taken + given}
        answer = {"id": "scripted", "object": "chat.completion", "created": 1, "model": request["model"]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer | {"choices": [choice], "usage": usage}).encode())

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def serving(handler: type[Completions] = Completions) -> Iterator[str]:
    """Yields its base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(512)  # All the runs of a worker may call at once.
        threading.Thread(target=server.serve_forever, args=[0.1], name="scripted model", daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
