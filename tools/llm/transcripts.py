"""Reads what models were shown and what they replied. Any of it may have been deleted."""

import json
from collections.abc import Callable, Collection, Iterable
from functools import cache
from itertools import chain
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from waypost.runs.budgets import caps
from waypost.runs.database import sql
from waypost.runs.masking import MASK
from waypost.runs.models import Charge
from waypost.tools.llm.question import sendable_name
from waypost.tools.llm.values import INVALID_JSON
from waypost.tools.models import Passage, Transcript

Unfolding = Callable[[Transcript], list[UUID]]

REFUSED = (Charge.Outcome.INVALID, Charge.Outcome.CUT_OFF)
# In a checkpoint's context: the secret arguments of the tools that the model's answer calls.
SECRET = "secret_arguments"
GONE = {"role": "system", "text": "(This part of the transcript was deleted.)"}

# With OFFSET, PostgreSQL looks each passage up, where it would otherwise read the run's at every level.
WITHIN = """
WITH RECURSIVE within (digest) AS (
    {start} UNION SELECT unnest(parts) FROM within, LATERAL (
        SELECT parts FROM waypost_passage WHERE run_id = %(run)s AND digest = within.digest OFFSET 0
    ) AS passage
)"""
STRETCHES = f"""{WITHIN.format(start="SELECT unnest(%(digests)s::uuid[])")}
SELECT digest, parts FROM waypost_passage JOIN within USING (digest) WHERE run_id = %(run)s AND parts IS NOT NULL"""
COPIED = "FROM waypost_transcript WHERE run_id = %(run)s AND step_key = ANY(%(keys)s)"
COPY = f"""{WITHIN.format(start=f"SELECT unnest(messages || ARRAY[instructions, tools, thinking, reply]) {COPIED}")},
passage AS (
    INSERT INTO waypost_passage (run_id, digest, body, parts)
    SELECT %(fork)s, digest, body, parts FROM waypost_passage JOIN within USING (digest) WHERE run_id = %(run)s
    ON CONFLICT DO NOTHING
)
INSERT INTO waypost_transcript (run_id, step_key, charge_id, instructions, tools, messages, thinking, reply)
SELECT %(fork)s, step_key, charge_id, instructions, tools, messages, thinking, reply {COPIED} ORDER BY charge_id"""


def copy(run_id: UUID, fork_id: UUID, keys: Collection[str]) -> None:
    """Gives another run the transcripts of these steps, so that they outlast the first."""
    sql.rows(COPY, {"run": run_id, "fork": fork_id, "keys": list(keys)})


def of(run_id: UUID) -> QuerySet[Transcript]:
    """In the order of their requests."""
    return Transcript.objects.filter(run=run_id).order_by("charge_id")


def may_name(called: str, declared: str) -> bool:
    """Whether a model may know a tool or agent by that name. A framework can put a prefix before it."""
    return f"_{called}".endswith(f"_{sendable_name(declared)}")


def unfolding(run_id: UUID, transcripts: Collection[Transcript]) -> Unfolding:
    """Gives for any of these the digest of each of its messages, with no further query."""
    listed = list({digest for one in transcripts for digest in one.messages})
    stretches = dict(sql.rows(STRETCHES, {"run": run_id, "digests": listed}))

    @cache
    def unfolded(*digests: UUID) -> list[UUID]:
        return list(chain.from_iterable(unfolded(*stretches[one]) if one in stretches else [one] for one in digests))

    return lambda transcript: unfolded(*transcript.messages)


def bodies(run_id: UUID, digests: Iterable[UUID | None]) -> dict[UUID | None, Any]:
    rows = Passage.objects.filter(run=run_id, digest__in={digest for digest in digests if digest}, parts=None)
    return {digest: json.loads(body) for digest, body in rows.values_list("digest", "body")}


def shown(message: dict[str, Any]) -> dict[str, Any]:
    """With the fingerprint of its arguments, a secret could be guessed at leisure."""
    calls = [{name: call[name] for name in ("id", "name", "arguments")} for call in message.get("calls", ())]
    return message | {"calls": calls} if calls else message


def masked_answer(answer: Any, secret: Collection[str]) -> Any:
    """A model's recorded answer, without those arguments, and without the texts that hold them as JSON."""
    if secret and isinstance(answer, list):
        return [masked_answer(item, secret) for item in answer]
    if not (secret and isinstance(answer, dict)):
        return answer
    hidden = {*secret, *(name for name in ("args", "opaque", INVALID_JSON) if isinstance(answer.get(name), str))}
    return {name: MASK if name in hidden else masked_answer(item, secret) for name, item in answer.items()}


def report(run_id: UUID, key: str) -> dict[str, Any] | None:
    """Of a step's last request, with the answers that were refused before it, and what all of them took. Not masked."""
    if not (requests := list(of(run_id).filter(step_key=key).select_related("charge"))):
        return None
    last, charges = requests[-1], [one.charge for one in requests]
    messages = unfolding(run_id, [last])(last)
    found = bodies(run_id, [last.instructions, last.tools, last.thinking, *messages, *(one.reply for one in requests)])

    def reply(request: Transcript) -> dict[str, Any] | None:
        return shown(found.get(request.reply, GONE)) if request.reply else None

    return {
        "model": last.charge.model,
        "instructions": found.get(last.instructions),
        "messages": [shown(found.get(digest, GONE)) for digest in messages],
        **found.get(last.tools, {"tools": [], "output_schema": None}),
        "thinking": found.get(last.thinking, {}).get("text"),
        "reply": reply(last),
        "outcome": last.charge.outcome or None,
        "repairs": [
            {"reply": reply(one), "problem": one.charge.detail}
            for one in requests[:-1]
            if one.charge.outcome in REFUSED
        ],
        "requests": len(requests),
        "input_tokens": sum(one.input_tokens for one in charges),
        "output_tokens": sum(one.output_tokens for one in charges),
        "cost": caps.plain(sum(one.cost for one in charges)),
    }
