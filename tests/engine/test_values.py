import math
import sys
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime, time
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, HttpUrl, SecretStr, field_validator

from waypost import Artifact, Done, agent, ask, call_tool, loop, spawn, step, tool, wait_for
from waypost.runs import codec
from waypost.runs.models import Blob

any_text = st.text(st.characters() | st.characters(categories=["Cs"]) | st.sampled_from("\0$"), max_size=8)
hashable = st.none() | st.booleans() | st.integers() | any_text | st.binary(max_size=8) | st.uuids() | st.dates()
hashable |= st.builds(time, st.integers(0, 23)) | st.timedeltas() | st.decimals(allow_nan=False)
hashable |= st.floats(allow_nan=False)
zones = st.sampled_from([None, UTC, ZoneInfo("Europe/Berlin")])
values = st.recursive(
    hashable | st.floats() | st.decimals() | st.datetimes(timezones=zones),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.sets(hashable, max_size=3),
        st.frozensets(hashable, max_size=3),
        st.dictionaries(any_text | hashable, inner, max_size=3),
    ),
    max_leaves=10,
)


def spelled(value):
    """Equal only for equal values of equal types, NaN included."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, dict):
        return dict, [(spelled(key), spelled(item)) for key, item in value.items()]
    return (type(value), list(map(spelled, value))) if isinstance(value, list | tuple) else repr(value)


@given(values)
@pytest.mark.slow
def test_values_survive_with_no_annotation(value):
    assert spelled(codec.decode(codec.encode(value))) == spelled(value)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(batch=st.lists(values, min_size=5, max_size=5))
@pytest.mark.slow
def test_first_pass_and_replay_give_equal_values_and_types(sandbox, batch):
    passes = []

    @step
    def read(place):
        return batch[place]

    @tool
    def write(value):
        return value

    @agent
    def work():
        passes.append([write(read(place)) for place in range(len(batch))])
        wait_for("go")

    run = sandbox.run(work)
    run.signal("go")
    assert run.status == "succeeded"
    assert [spelled(seen) for seen in passes] == [spelled(batch)] * 3


class Colour(Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: Decimal


@dataclass(frozen=True)
class Buy:
    quantity: int


@dataclass(frozen=True)
class Sell:
    quantity: int


@dataclass
class Cents:
    amount: int

    def __post_init__(self):
        self.amount *= 100


@dataclass
class Basket:
    prices: list[int]
    id: UUID = field(init=False)

    def __post_init__(self):
        self.prices = [price * 100 for price in self.prices]
        self.id = uuid4()


class Order(BaseModel):
    number: str = Field(alias="Number")
    colour: Colour
    link: HttpUrl
    trades: list[Buy | Sell]
    weight: float
    doubled: int

    @field_validator("doubled")
    @classmethod
    def double(cls, value):
        return value * 2


class RushOrder(Order):
    fee: Decimal


ORDER = {
    "Number": "a\0",
    "colour": "red",
    "link": "https://example.com/",
    "trades": [Sell(1)],
    "weight": 1,
    "doubled": 2,
}


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (Order(**ORDER), Order),
        (RushOrder(**ORDER, fee=Decimal("1.10")), Order),
        ([Sell(1), Buy(1)], list[Buy | Sell]),
        ({Buy(1): Path("/a")}, dict[Buy, Path]),
        (Point(1, Decimal("2.50")), Point),
        (Cents(3), Cents),
        (Basket([3]), Basket),
        (Colour.RED, Colour | None),
        ("\ud83d\ude00\0", str),
        (["\udc80"], list[str]),
        ({"\udc80": "\udc80"}, dict[str, str | None]),
        (10**5000, int),
        (datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")), datetime),
    ],
    ids=lambda one: type(one).__name__,
)
def test_annotated_values_come_back_as_themselves(value, annotation):
    restored = codec.decode(codec.encode(value), annotation)
    assert restored == value and type(restored) is type(value)


def test_nan_survives_an_annotation():
    assert math.isnan(codec.decode(codec.encode([math.nan]), list[float])[0])
    assert codec.decode(codec.encode(Decimal("NaN")), Decimal).is_nan()


@pytest.mark.parametrize(
    ("name", "fields"),
    [("Child", {"age": 7}), ("Message", {"role": "user", "to": "me"}), ("Message", {"role": "cook"})],
)
def test_a_namesake_of_one_of_our_classes_is_not_taken_for_it(name, fields):
    own = make_dataclass(name, [(field, type(value)) for field, value in fields.items()])
    assert codec.decode(codec.encode(own(**fields)), own) == own(**fields)
    assert codec.decode(codec.without_details(codec.encode(own(**fields)))) == fields
    with pytest.raises(codec.Unrestorable):
        codec.decode(codec.encode(own(**fields)))


class Ticket(BaseModel):
    topic: str
    id: UUID = Field(default_factory=uuid4)


@pytest.mark.parametrize("way", ["step", "tool", "signal", "answer", "loop", "child", "spawn", "call_tool"])
def test_a_default_that_is_drawn_when_plain_data_becomes_an_object_is_drawn_once(sandbox, way):
    plain, seen = {"topic": "printer"}, []

    def fetch() -> Ticket:
        return plain

    def echo(ticket: Ticket) -> Ticket:
        return ticket

    def turn(_) -> Done[Ticket]:
        return Done(plain)

    fetching, echoing, filing = agent(fetch), agent(echo), tool(approval=True)(echo)
    get = {
        "step": step(fetch),
        "tool": tool(fetch),
        "signal": lambda: wait_for("ticket", Ticket),
        "answer": lambda: ask("Which?", Ticket),
        "loop": lambda: loop(turn, None),
        "child": lambda: spawn(fetching).result(),
        "spawn": lambda: spawn(echoing, {"ticket": plain}).result(),
        "call_tool": lambda: call_tool(filing, {"ticket": plain}),
    }[way]

    @agent
    def work():
        seen.append(get().id)
        wait_for("go")

    run = sandbox.run(work)
    run.signal("ticket", plain)
    if run.approvals:
        run.answer(plain) if way == "answer" else run.approve()
    run.signal("go")
    assert (run.status, len(seen), len(set(seen))) == ("succeeded", 3, 1)


@pytest.mark.parametrize(
    ("value", "cause"),
    [(object(), "holds a object"), (SecretStr("x"), "secret"), (iter([1]), "list_iterator")],
)
def test_what_cannot_be_stored_is_named(value, cause):
    with pytest.raises(codec.Unstorable, match=cause):
        codec.encode([value])


def test_fingerprints_ignore_order_defaults_and_trailing_zeros_but_not_values():
    def line(**fields):
        return dataclass(type("Line", (), {"__annotations__": {"sku": str} | dict.fromkeys(fields, object)} | fields))

    assert codec.fingerprint({"a": {1, 2}, "b": Decimal("1.50")}) == codec.fingerprint(
        {"b": Decimal("1.5"), "a": {2, 1}}
    )
    assert codec.fingerprint(line()("x")) == codec.fingerprint(line(note="", tags=field(default_factory=list))("x"))
    different = [1, "1", 1.0, True, Decimal(1), Decimal(10), Decimal(-1), Buy(1), Sell(1), [1], (1,)]
    assert len({codec.fingerprint(value) for value in different}) == len(different)


def test_a_large_value_is_stored_once_however_often_it_is_returned_or_passed(sandbox):
    @step
    def echo(text: str = "") -> str:
        return text or "x" * 100_000

    @agent
    def work() -> str:
        return echo(echo(echo()))

    assert sandbox.run(work).result == "x" * 100_000
    assert Blob.objects.count() == 1


def test_an_artifact_is_passed_by_reference_and_read_after_a_wait(sandbox):
    @step
    def render():
        return Artifact.create(b"%PDF" * 10, name="report.pdf")

    @agent
    def work():
        report = render()
        wait_for("go")
        return report.media_type, report.read()

    run = sandbox.run(work)
    run.signal("go")
    assert run.result == ("application/pdf", b"%PDF" * 10)


def test_a_value_is_stored_while_another_thread_is_halfway_through_importing_pydantic(monkeypatch):
    for name in ("pydantic", "pydantic.main", "pydantic.networks"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    assert codec.to_tree(Path("inbox")) == {"$path": "inbox"}
    with pytest.raises(codec.Unstorable):
        codec.to_tree(object())


@given(
    st.dictionaries(st.text() | st.just("$set"), st.none() | st.booleans() | st.integers() | st.text(st.characters()))
)
@pytest.mark.slow
def test_the_short_way_to_a_fingerprint_agrees_with_the_long_one(arguments):
    long_way = codec.digest(codec.dump(codec.to_tree(arguments, canonical=True)))
    assert codec.fingerprint(arguments) == f"1:{long_way[:32]}"
