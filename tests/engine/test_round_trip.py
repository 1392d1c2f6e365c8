"""What comes back equals what went in, or is refused with its path."""

import dataclasses
import enum
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import PureWindowsPath
from typing import Any, Generic, Literal, TypeVar
from zoneinfo import ZoneInfo

import pytest
from django.db import models
from django.http import QueryDict
from django.utils.datastructures import CaseInsensitiveMapping
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, PrivateAttr, RootModel, SecretStr

from waypost import Done, Retry, agent, call_tool, loop, spawn, step, tool, wait_for
from waypost.runs import codec

T = TypeVar("T")
BERLIN = ZoneInfo("Europe/Berlin")


class Verdict(enum.Enum):
    FRAUD = "fraud"
    FINE = ("fine", 0)


Level = enum.IntEnum("Level", "LOW HIGH")
Access = enum.Flag("Access", "READ WRITE")
Tone = enum.StrEnum("Tone", "WARM COLD")
Pair = namedtuple("Pair", "left right")


class Shop:
    class State(models.TextChoices):
        OPEN = "open", "Open for business"


class Sku(str):
    __slots__ = ()


class Lines(list):
    pass


@dataclass
class Box:
    content: Any
    opened: Any = field(init=False, default=None)


@dataclass
class Order:
    price: int
    quantity: int

    def __post_init__(self):
        self.total, self.note, self.lock = self.price * self.quantity, "", threading.Lock()


class Change(BaseModel):
    email: str | None = None
    phone: str | None = None
    _origin: Any = PrivateAttr(default="")


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")

    number: int = Field(0, alias="No")
    hidden: Any = Field(None, exclude=True)


class Page(BaseModel, Generic[T]):
    items: list[T]


class Names(RootModel[list[str]]):
    pass


def having(value, **attributes):
    for name, item in attributes.items():
        setattr(value, name, item)
    return value


def spelled(value):
    """Equal only where no code could tell the two apart."""
    if isinstance(value, BaseModel):
        parts = [vars(value), value.model_extra, value.model_fields_set, value.__pydantic_private__]
    elif dataclasses.is_dataclass(value):
        parts = [{name: item for name, item in vars(value).items() if name != "lock"} | {"opened": value.opened}]
    elif isinstance(value, dict):
        parts = [*value.keys(), *value.values(), getattr(value, "default_factory", None)]
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, list | tuple | deque):
        parts = [*value, getattr(value, "maxlen", None)]
    else:
        return type(value), repr(value)
    return type(value), [spelled(part) for part in parts]


KEYS = [*Verdict, *Level, *Tone, Access.READ | Access.WRITE, Access(0), Shop.State.OPEN, Sku("a"), "$as", 7, None]
LEAVES = [
    *KEYS,
    Fraction(1, 3),
    IPv4Address("127.0.0.1"),
    HttpUrl("https://example.com/"),
    PureWindowsPath("C:/in"),
    bytearray(b"x"),
    time(2, 30, fold=1, tzinfo=BERLIN),
    datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=BERLIN),
    Change(),
    Change(email=None),
    Page[Level](items=[1]),
    Names(["a"]),
    Counter("aab"),
    Counter(),
]
keys = st.sampled_from(KEYS)


def holding(inner):
    lists, dicts = st.lists(inner, max_size=2), st.dictionaries(keys, inner, max_size=2)
    return st.one_of(
        *(lists.map(kind) for kind in (list, tuple, Lines, deque, lambda items: deque(items, 5))),
        *(dicts.map(kind) for kind in (dict, OrderedDict, lambda items: defaultdict(list, items))),
        st.builds(Pair, inner, inner),
        st.builds(lambda one, two, three: having(Box(one), opened=two, extra=three), inner, inner, inner),
        st.builds(lambda one: having(Change(phone="1"), _origin=one), inner),
        st.builds(lambda one, two: Loose(No=3, hidden=one, other=two), inner, inner),
    )


@pytest.mark.slow
@settings(max_examples=200)
@given(st.recursive(st.sampled_from(LEAVES) | st.frozensets(keys, max_size=3), holding, max_leaves=6))
def test_a_value_comes_back_as_it_was_with_its_annotation_and_without(value):
    data = codec.encode(value)
    assert spelled(codec.decode(data)) == spelled(value)
    assert spelled(codec.decode(data, type(value) if codec.to_tree(value) != value else Any)) == spelled(value)
    assert codec.without_details(data) == codec.dump(codec.to_tree(value))
    assert codec.readable(data) == codec.readable(codec.without_details(data))


def local():
    return dataclasses.make_dataclass("Local", ["verdict"])(Verdict.FRAUD)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (object(), r"holds a object at lines\[1\].content;"),
        (SecretStr("x"), r"secret at lines\[1\].content;"),
        (local(), r"lines\[1\].content: Local is not declared at the top"),
        (QueryDict("a=1&a=2"), r"lines\[1\].content: a QueryDict would not come back"),
        (CaseInsensitiveMapping({"A": 1}), r"lines\[1\].content: a CaseInsensitiveMapping"),
        (having(Change(), _origin=object()), r"lines\[1\].content: _origin holds a object"),
    ],
)
def test_what_would_come_back_changed_is_refused_with_its_path(value, cause):
    with pytest.raises((codec.Unstorable, codec.Unrestorable), match=cause):
        codec.decode(codec.encode({"lines": [1, Box(value)]}), dict[str, Any])


@pytest.mark.parametrize(
    ("value", "annotation", "plain"),
    [
        (local(), dict, {"verdict": Verdict.FRAUD}),
        ([Box(Level.LOW)], list[dict[str, Any]], [{"content": Level.LOW, "opened": None}]),
        (CaseInsensitiveMapping({"A": 1}), dict[str, int], {"A": 1}),
        ((Verdict.FRAUD, Tone.WARM), tuple[Literal["fraud"], Any], ("fraud", Tone.WARM)),
        (IPv4Address("127.0.0.1"), str, "127.0.0.1"),
    ],
)
def test_an_annotation_that_asks_for_plain_data_gets_it_and_only_there(value, annotation, plain):
    assert spelled(codec.decode(codec.encode(value), annotation)) == spelled(plain)


@pytest.mark.parametrize("path", ["this:Box", "subprocess:Popen", "os:system", "builtins:type"])
@pytest.mark.parametrize("tree", [{"$object": ["Box", {"args": "true"}]}, {"$enum": ["Box", "true"]}, "true"])
def test_stored_data_imports_nothing_and_builds_only_value_classes(path, tree):
    with pytest.raises(codec.Unrestorable):
        codec.decode(codec.dump({"$as": [tree, {"class": path}]}))
    assert "this" not in sys.modules


def test_a_class_that_an_annotation_names_may_move_to_another_module():
    data = codec.encode(Change(email="a")).replace(__name__.encode(), b"elsewhere")
    assert spelled(codec.decode(data, Change)) == spelled(Change(email="a"))


def test_what_release_0_1_stored_comes_back_and_is_fingerprinted_as_it_was_then():
    value = [Verdict.FRAUD, Change(email="é"), Pair(1, Decimal("1.50")), {Level.LOW: deque([Fraction(1, 3)])}]
    stored = (
        '[{"$enum":["Verdict","fraud"]},{"$object":["Change",{"email":"é","phone":null}]},'
        '{"$tuple":[1,{"$decimal":"1.50"}]},{"$dict":[[{"$enum":["Level",1]},["1/3"]]]}]'
    ).encode()
    flat = {"b": "é\0\udc80", "a": 1, "c": None}
    assert codec.is_same(stored, codec.encode(value))
    assert codec.decode(stored) == ["fraud", {"email": "é", "phone": None}, (1, Decimal("1.50")), {1: ["1/3"]}]
    assert (
        codec.digest(codec.encode([flat, 0.1, 1e22]))
        == "3d027051ebbdc995571b183aa588af22ad529b5ad172ebc3b95647505be96cc6"
    )
    assert [codec.fingerprint(one) for one in (value, codec.decode(stored), flat)] == [
        "1:8100fb58542dcc33f47acfff9343149a",
        "1:48507c384ace4fb088fed24025fcaf19",
        "1:151bc1da351f64875b92bd3089d4c64f",
    ]


def edited(value, edit):
    return codec.decode(codec.dump(codec.overlay(codec.load(codec.encode(value)), edit)))


def test_an_edit_keeps_classes_and_attributes_but_not_those_worked_out_from_the_old_fields():
    order = edited(having(Order(5, 2), note="rush"), {"price": 4, "quantity": 2})
    assert (order.total, order.note, order.lock.locked()) == (8, "rush", False)
    assert spelled(edited({Tone.WARM: Level.LOW}, {"warm": 2})) == spelled({Tone.WARM: Level.HIGH})
    with pytest.raises(codec.Mismatch):
        edited(Order(5, 2), {"price": "many", "quantity": 2})


def test_an_item_that_moves_up_in_an_edit_keeps_its_own_unset_fields():
    changes = [having(Change(email="a"), _origin=1), having(Change(phone="1"), _origin=2)]
    for phone in "12":
        [left] = edited(changes, [{"email": None, "phone": phone}])
        assert spelled(left) == spelled(having(Change(phone=phone), _origin=2))


@pytest.mark.parametrize(
    ("edit", "sent"),
    [({"phone": None}, {"email": "a", "phone": None}), ({"email": "b", "phone": None}, {"email": "b"})],
)
def test_an_edit_sets_a_field_to_its_default_unless_it_sends_back_the_whole(sandbox, edit, sent):
    @tool(repeatable=True, approval=True)
    def patch(change: Change) -> dict:
        return change.model_dump(exclude_unset=True)

    run = sandbox.run(agent(name="update")(lambda: patch(Change(email="a"))))
    run.approve(edit={"change": edit})
    assert run.result == sent


@pytest.mark.parametrize("annotation", [Change, Any])
@pytest.mark.parametrize("way", ["input", "step", "loop", "signal", "child", "call_tool", "edit", "resend"])
def test_a_partial_update_stays_partial(sandbox, way, annotation):
    sent = []

    @tool(repeatable=True, approval=True)
    def patch(change: annotation) -> None:
        sent.append((change.model_dump(exclude_unset=True), change._origin))
        if way == "resend" and len(sent) == 1:
            raise Retry(after=0)

    def echo(change: annotation) -> annotation:
        return change

    stepping, child = step(echo), agent(echo)

    @agent
    def update(change: annotation):
        if way == "call_tool":
            return call_tool(patch, {"change": change})
        ways = {
            "step": lambda: stepping(change),
            "loop": lambda: loop(lambda state: Done(state[0]) if state[1] else [state[0], True], [change, False]),
            "signal": lambda: wait_for("change", annotation),
            "child": lambda: spawn(child, {"change": change}).result(),
        }
        patch(ways.get(way, lambda: change)())

    change = having(Change(email="a"), _origin=Tone.WARM)
    run = sandbox.run(update, {"change": change})
    run.signal("change", change)
    run.approve(edit={"change": {"email": "b"}} if way == "edit" else None)
    sandbox.advance(1)
    assert run.status == "succeeded", run.explanation
    assert sent == [({"email": "b" if way == "edit" else "a"}, Tone.WARM)] * (2 if way == "resend" else 1)
