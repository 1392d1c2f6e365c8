"""A database full of requests that differ as invoices do, and the inbox's searches and late pages on it."""

import random
from collections.abc import Iterator
from decimal import Decimal
from uuid import UUID

from django.contrib.auth.models import Group, User

import waypost
from benchmarks import crowd
from benchmarks.cloning import clone
from benchmarks.programs import for_waypost
from waypost.approvals import decisions, search
from waypost.approvals.models import Request
from waypost.runs import codec
from waypost.runs.database import sql
from waypost.runs.masking import Mask

SUPPLIERS = 500
REWORD = """
UPDATE waypost_request AS request
SET summary = new.summary, amount = new.amount, arguments = new.arguments, words = new.words::tsvector
FROM unnest(%s::uuid[], %s::text[], %s::numeric[], %s::bytea[], %s::text[])
    AS new (id, summary, amount, arguments, words)
WHERE request.id = new.id
"""
ADD_DECISIONS = """
INSERT INTO waypost_decision (request_id, user_id, verdict, reason, counts_for, at)
SELECT request.id, user_id, verdict, reason, counts_for, closed_at FROM waypost_request AS request, waypost_decision
WHERE closed_at IS NOT NULL AND request.id <> request_id
"""
ADD_SECRETS = """
INSERT INTO waypost_secretvalue (tree_id, value, digest)
SELECT run_id, '"account-' || id || '"', sha256(id::text::bytea) FROM waypost_request
"""


def gather(count: int) -> None:
    """That many are pending, and a tenth as many were rejected. Every run has a secret, so each match is checked."""
    reviewer = User.objects.create_user("reviewer")
    reviewer.groups.add(Group.objects.get(name="waypost:reviewer"))
    rejected, asking = (waypost.submit(for_waypost.decision, {"tag": "search"}).id for _ in range(2))
    crowd.advance()
    decisions.reject(Request.objects.get(run=UUID(rejected)), reviewer, "Paid twice.")
    verdict = search.of_deciding(Request.objects.get(run=UUID(rejected)))
    clone(asking, count - 1)
    clone(rejected, count // 10 - 1)
    sql.rows(ADD_DECISIONS)
    requests = Request.objects.select_related("run").defer("schema", "run__input").order_by("closed_at", "created_at")
    rows = _as_invoices(list(requests), verdict)
    sql.rows(REWORD, [list(column) for column in zip(*rows, strict=True)])
    sql.rows(ADD_SECRETS)
    sql.rows("ANALYZE")


def _as_invoices(requests: list[Request], verdict: str) -> Iterator[tuple[object, ...]]:
    """The newest tenth come from one supplier, so that its matches lie at the far end of the inbox."""
    chance = random.Random(1)
    names = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=9)) for _ in range(SUPPLIERS)]
    for number, one in enumerate(requests):
        supplier = "Latecomer" if number >= 0.9 * len(requests) else chance.choice(names).capitalize()
        one.amount = Decimal(48_000) if number == len(requests) - 1 else Decimal(chance.randrange(10**7)) / 100
        one.summary = f"Pay invoice INV-{number} from {supplier} Ltd: it is over order PO-{chance.randrange(10**6)}"
        one.arguments = codec.encode({"payee": supplier, "amount": one.amount, "memo": "Deliveries of the last month"})
        words = search.of_asking(one, Mask()) + (verdict if one.closed_at else "")
        yield one.id, one.summary, one.amount, one.arguments, words


def pages() -> dict[str, str]:
    pending = Request.objects.filter(status="pending").values_list("id", flat=True)
    late, smallest = pending.order_by("-due_at")[60], pending.order_by("amount")[60]
    return {
        "search_amount": "/inbox/?q=48,000.00",
        "search_common": "/inbox/?q=pay+invoice",
        "search_far": "/inbox/?q=latecomer",
        "search_nothing": "/inbox/?q=invoice+twice",
        "search_decided": "/inbox/?tab=decided&q=reviewer+twice",
        "search_late": f"/inbox/?q=invoice&after={late}",
        "late_page": f"/inbox/?sort=-amount&after={smallest}",
    }
