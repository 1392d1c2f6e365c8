"""Asks for decisions at the terminal. They go the way that the console's go, under the same rules."""

import os
import select
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from waypost import reports
from waypost.approvals import decisions, roles
from waypost.approvals.models import Request
from waypost.console import turns
from waypost.display.text import about_files, compact, printable
from waypost.json_input import parse_json
from waypost.runs import conf
from waypost.runs.codec import schemas
from waypost.runs.errors import Refused
from waypost.runs.state import secrets

LOOK_UP_SECONDS = 0.2
CHOICES = {
    Request.Kind.APPROVAL.value: ("approve", "edit", "reject", "leave"),
    Request.Kind.QUESTION.value: ("answer", "decline", "leave"),
}
YES_OR_NO = dict.fromkeys(("yes", "y", "true"), True) | dict.fromkeys(("no", "n", "false"), False)
LONGEST_LINE = 65_536


class Overtaken(Exception):
    """The decision is no longer wanted here."""


class Prompt:
    def __init__(self, say: Callable[[str], None], meanwhile: Callable[[], bool], reviewer: str | None) -> None:
        """`meanwhile` is called while nothing is typed, and returns whether it did anything that may have printed."""
        self.reviewer = reviewer
        self.left: set[UUID] = set()
        self._say = say
        self._meanwhile = meanwhile

    def decide(self, request: Request) -> None:
        self._say("\n".join(["", *_lines(reports.request_report(request)), *_models_words(request)]))
        # What was typed before the request was shown is no decision on it.
        termios.tcflush(0, termios.TCIFLUSH)
        try:
            while True:
                try:
                    return self._decide(request)
                except decisions.AlreadyDecided as error:
                    return self._say(str(error))
                except Refused as error:
                    self._say(str(error))
        except Overtaken:
            self._say(f"\n{decisions.what_became_of(request)}")

    def _decide(self, request: Request) -> None:
        choices = CHOICES[request.kind]
        shown = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
        who = f" (as {self.reviewer})" if self.reviewer else ""
        typed = self._read(request, f"{shown} it to others{who}: ").lower()
        if not (choice := next((one for one in choices if typed in (one, one[0])), None)):
            raise Refused(f"Type one of: {', '.join(one[0] for one in choices)}.")
        if choice == "leave":
            return self.left.add(request.id)
        user = self._user(request, approving=choice not in ("reject", "decline"))
        if choice in ("reject", "decline"):
            decisions.reject(request, user, self._read(request, "Why? The agent is told: "))
        elif choice == "answer":
            decisions.answer(request, user, _answer(self._read(request, "Answer: "), request.schema))
        else:
            edit = None
            if choice == "edit":
                edit = parse_json(self._read(request, 'What to change, such as {"amount": 40}: '), "The edit")
                if edit is None:
                    raise Refused("An edit is a JSON object of the arguments to change.")
            if decisions.approve(request, user, edit=edit).status == Request.Status.PENDING:
                self._say("It needs somebody else's approval too.")
                self.reviewer = None

    def _user(self, request: Request, *, approving: bool) -> Any:
        """Whoever may not decide this request is not assumed for the next try."""
        if not roles.holders(roles.REVIEWER).exists():
            command = f"{conf.program()} adduser NAME --role reviewer"
            raise Refused(f"A decision needs a user who reviews, and there is none. In another terminal: `{command}`.")
        name, self.reviewer = self.reviewer or self._read(request, "Your user name: "), None
        user = roles.user_named(name)
        if problem := decisions.obstacle(request, user, approving=approving):
            raise Refused(problem)
        if approving and request.decisions.filter(user=user).exists():
            raise Refused(f"{name} has already approved this request. It needs somebody else too.")
        self.reviewer = name
        return user

    def _read(self, request: Request, label: str) -> str:
        """Raises EOFError for Ctrl-D."""
        _show(label)
        while not select.select([0], [], [], LOOK_UP_SECONDS)[0]:
            has_printed = self._meanwhile()
            request.refresh_from_db(fields=["status", "answer"])
            if request.status != Request.Status.PENDING:
                raise Overtaken
            if has_printed:
                _show(f"\n{label}")
        line = b""
        with suppress(OSError):  # The terminal was closed.
            line = os.read(0, LONGEST_LINE)
        if not line:
            raise EOFError
        try:
            return line.decode(sys.stdin.encoding).strip()
        except UnicodeDecodeError:
            raise Refused(f"That is not {sys.stdin.encoding} text.") from None


def _show(label: str) -> None:
    print(label, end="", file=sys.stderr, flush=True)


def _answer(typed: str, schema: dict[str, Any]) -> Any:
    """Text where the question takes it, as for an agent's input. Otherwise JSON."""
    if not schemas.problem(schema, typed):
        return typed
    try:
        return parse_json(typed, "The answer")
    except Refused:
        return YES_OR_NO.get(typed.lower(), typed) if schema.get("type") == "boolean" else typed


def _models_words(request: Request) -> Iterator[str]:
    if (origin := turns.origin_of(request)) and origin.call and origin.turn.text:
        words = secrets.mask(request.run_id).text(origin.turn.text)
        yield printable(f"  A model asked for this, and said: {compact(words, 500)}")


def _lines(request: reports.Report) -> Iterator[str]:
    if request["kind"] == Request.Kind.QUESTION:
        yield f"Question {request['id']}"
        yield from (f"  {line}" for line in request["summary"].splitlines())
        if request["answer_schema"].get("type") == "boolean":
            yield "  The answer is yes or no."
        elif request["answer_schema"].get("type") != "string" or "enum" in request["answer_schema"]:
            yield f"  The answer must fit {compact(request['answer_schema'])}"
        return
    yield f"{request['tool']} needs approval (request {request['id']})"
    if request["summary"]:
        yield f"  {printable(request['summary'])}"
    if request["amount"]:
        yield f"  Amount: {request['amount']} {printable(request['currency'] or '')}"
    for name, value in request["arguments"].items():
        yield printable(f"  {name} = {compact(value)}")
    if request["has_files"]:
        yield printable(f"  {about_files(request)}")
    for section in request["evidence"]:
        yield f"  {printable(section['title'])}"
        yield from (printable(f"    {fact['label']}: {compact(fact['value'])}") for fact in section["facts"])
