"""What the routes share: finding rows, answering, and the statuses that they document."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import Model, Q, QuerySet
from django.http import HttpResponse, JsonResponse
from pydantic import BaseModel, Field

from waypost.api import shapes
from waypost.api.gate import Problem
from waypost.runs import labels
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused

M = TypeVar("M", bound=Model)


class Whose(BaseModel):
    """The filters that lists of runs and of requests share."""

    tenant: shapes.Label | None = None
    label: list[str] = Field([], description="NAME=VALUE of the run. If it is repeated, all must match")

    def condition(self, labels_column: str) -> Q:
        with refusing(422):
            wanted = labels.having(labels.parsed(self.label), labels_column)
        return wanted & Q(tenant=self.tenant) if self.tenant else wanted


def reading(shape: Any) -> dict[int, Any]:
    return {200: shape} | dict.fromkeys((401, 403, 404, 422, 503), shapes.Problem)


def writing(shape: Any, status: int = 200) -> dict[int, Any]:
    return {status: shape} | dict.fromkeys((400, 401, 403, 404, 409, 411, 413, 422, 503), shapes.Problem)


def reply(report: Any, status: int = 200, **headers: str) -> HttpResponse:
    """As it is: filtering it through its shape would let the API and the commands drift apart."""
    return JsonResponse(report, status=status, headers=headers)


def found(rows: QuerySet[M], id: UUID, what: str) -> M:
    if (row := rows.filter(pk=id).first()) is None:
        raise Problem(404, f"There is no {what} {id}.")
    return row


@contextmanager
def refusing(status: int | Callable[[], int], kind: type[Refused] = Refused) -> Iterator[None]:
    """Gives a refusal that status. A function is asked only after the refusal."""
    try:
        yield
    except kind as error:
        raise Problem(status if isinstance(status, int) else status(), error) from None


def load_agents() -> None:
    with refusing(503):
        registry.load()
