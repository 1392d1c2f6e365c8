"""The words by which a request is found. They are split here, so that no extension or locale of PostgreSQL matters."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import BooleanField
from django.db.models.expressions import RawSQL

from waypost.approvals.models import Request
from waypost.runs.declarations.parameters import masked
from waypost.runs.masking import Mask
from waypost.runs.state import blobs

# Scripts that put no spaces between words: Thai, kana and Han.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"\d+(?:[.,]\d+)*|[{UNSPACED}]|[^\W\d_{UNSPACED}]+")
DECIMAL_COMMA = re.compile(r"[\d.]+,\d\d?")
START_OF_ID = re.compile("[0-9a-f]{6,32}")
LONGEST_WORD = 50
# A tsvector has 16,383 positions. The last are kept for what is added at the decision.
ASKING, DECIDING = range(1, 15_000), range(15_000, 16_384)


def words_in(text: str) -> list[str]:
    """Without case, accents, invisible characters or the grouping of digits."""
    if not text.isascii():
        parts = unicodedata.normalize("NFKD", text)
        text = "".join(part for part in parts if unicodedata.category(part) not in ("Mn", "Cf"))
    return [
        _ungrouped(word)[:LONGEST_WORD] if "," in word else word[:LONGEST_WORD]
        for word in WORD.findall(text.casefold())
    ]


def _ungrouped(number: str) -> str:
    return number.replace(".", "").replace(",", ".") if DECIMAL_COMMA.fullmatch(number) else number.replace(",", "")


def of_asking(request: Request, mask: Mask) -> str:
    """As a tsvector. It has the ids of the request, its run and that run's ancestors too."""
    run = request.run
    ids = {request.id, run.id, run.root_id or run.id}
    while run.parent_id != run.root_id and run.parent:
        ids.add((run := run.parent).id)
    return _vector(mask.data(_asked(request)), ASKING) + "".join(f" '#{id.hex}'" for id in ids)


def of_deciding(request: Request) -> str:
    """What is added to that tsvector when the request closes."""
    votes = request.decisions.values_list(f"user__{get_user_model().USERNAME_FIELD}", "reason")
    return " " + _vector([str(request.status), list(votes)], DECIDING)


def _asked(request: Request) -> list[Any]:
    run = request.run
    is_large = blobs.pointee(bytes(request.arguments))
    arguments = None if is_large else masked(blobs.readable(request.arguments), request.secret)
    amount = None if request.amount is None else f"{request.amount:.10f}"
    return [request.summary, amount, request.currency, request.tool, run.agent, run.key, arguments, request.evidence]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _texts(part)
    elif value is not None:
        yield str(value)


def _vector(value: Any, positions: range) -> str:
    words = words_in(" ".join(_texts(value)))
    return " ".join(f"'{word}':{position}" for word, position in zip(words, positions, strict=False))


@dataclass(frozen=True)
class Term:
    """What was typed between two spaces: words that follow each other, the last perhaps unfinished, or an id."""

    text: str
    words: list[str]

    @property
    def id(self) -> str:
        digits = self.text.lower().replace("-", "")
        return f"'#{digits}" if START_OF_ID.fullmatch(digits) else ""

    @property
    def query(self) -> str:
        phrase = " <-> ".join(f"'{word}'" for word in self.words) + ":*"
        return f"({phrase} | {self.id}':*)" if self.id else f"({phrase})"

    def is_among(self, words: list[str]) -> bool:
        return f" {' '.join(self.words)}" in f" {' '.join(words)}"


def terms(typed: str) -> list[Term]:
    return [Term(text, words) for text in typed.split() if (words := words_in(text))]


def matching(wanted: Iterable[Term]) -> RawSQL:
    """As a subquery, PostgreSQL takes the terms to be rare, and so never walks the table for one that is."""
    query = " & ".join(term.query for term in wanted) or "'!'"
    return RawSQL("words @@ (SELECT %s::tsquery)", [query], output_field=BooleanField())


def shown_in(request: Request, wanted: Iterable[Term], mask: Mask) -> list[Term]:
    """A value can become a secret after it was indexed, and a match on it would give it away letter by letter.

    The request comes with its run, its decisions and their users.
    """
    votes = [[vote.user.get_username(), vote.reason] for vote in request.decisions.all()]
    words = words_in(" ".join(_texts(mask.data([_asked(request), request.status, votes]))))
    return [term for term in wanted if term.is_among(words) or (term.id and term.id in request.words)]
