"""The JSON that the API takes and gives, for checking requests and for the OpenAPI document."""

from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, create_model

from waypost.runs import limits

Label = Annotated[str, Field(min_length=1, max_length=limits.NAME_CHARACTERS, pattern=r"^[^\x00]*$")]
Remark = Annotated[str, Field(max_length=4000)]
Dollars = Annotated[str, Field(description="US dollars, as a decimal")]


class Body(BaseModel):
    # A misspelt `key` or `edit` must not pass for an absent one.
    model_config = ConfigDict(extra="forbid", strict=True)


class Signal(Body):
    name: Label
    payload: Any = None
    key: Label | None = Field(
        default=None, description="The same name, key and payload are sent once. Another payload is refused"
    )


class Submission(Body):
    agent: Label
    input: dict[str, Any] = Field(default={}, description="The agent's arguments, by name")
    key: Label | None = Field(default=None, description="The same key and input give the same run")
    observe: bool = Field(default=False, description="Read for real, but write nothing and ask nobody")
    policy: Label | None = Field(default=None, description="A budget policy in place of the agent's own; for admins")
    tenant: Label | None = Field(default=None, description="Default: the user's, if they have just one, or else none")
    labels: dict[str, str] = Field(default={}, description="Names and values by which the run is found")
    signal: Signal | None = Field(
        default=None, description="Sent to the open run with this key, which is started if there is none"
    )


class Intervention(Body):
    reason: Remark = ""


class Cancellation(Intervention):
    undo: bool = Field(default=False, description="First undo what went out, newest first")


class Forking(Intervention):
    from_step: str | None = Field(
        default=None, max_length=4000, description="Default: the first call that failed or is unfinished"
    )
    observe: bool = Field(default=False, description="Write nothing, ask nobody, and leave the original alone")


class Undoing(Intervention):
    unreached: bool = Field(default=False, description="Of a fork: the earlier runs' writes that it no longer made")


class Resumption(Intervention):
    accept: bool = Field(default=False, description="Go on past a changed source or version, on the recorded values")


class Completion(Body):
    result: Any


class Approval(Body):
    reason: Remark = ""
    edit: dict[str, Any] | None = Field(default=None, description="The arguments to change")


class Rejection(Body):
    reason: Remark = Field(min_length=1, description="The agent is told it")


class Answer(Body):
    value: Any


class Problem(BaseModel):
    detail: str


class Agent(BaseModel):
    name: str
    version: int
    description: str
    input: dict[str, Any] = Field(description="A JSON Schema")


class Progress(BaseModel):
    done: int
    total: int | None


class Chain(BaseModel):
    first: UUID
    number: int = Field(description="This run's place in it, from 1")
    successor: UUID | None


class RunSummary(BaseModel):
    id: UUID
    agent: str
    version: int
    key: str | None
    tenant: str | None
    labels: dict[str, str]
    status: str
    reason: str | None
    explanation: str
    observe: bool
    parent: UUID | None
    forked_from: UUID | None
    undoes: UUID | None = Field(description="The run whose writes this one is there to undo")
    chain: Chain | None = Field(description="Of a run that has handed over, or was handed over to")
    submitted_by: str | None
    progress: Progress | None
    created_at: datetime
    ended_at: datetime | None


class Spend(BaseModel):
    steps: int
    cost: Dollars
    estimated: Dollars
    reserved: Dollars
    tokens: int
    policy: str
    policy_revision: int


class Overhead(BaseModel):
    journal_seconds: float
    resume_seconds: float


class Call(BaseModel):
    step: str
    name: str
    since: datetime
    seconds: float


class Run(RunSummary):
    input: Any
    result: Any
    under_way: list[Call] = Field(description="The calls that a worker has been in for a second or so, longest first")
    deadline: datetime
    spend: Spend
    overhead: Overhead


class Wait(BaseModel):
    step: str | None
    reason: str
    detail: str
    since: datetime
    due: datetime | None


class Step(BaseModel):
    key: str
    name: str
    kind: str
    status: str = Field(description="`verified` means finished, whether or not the step has a `verify=`")
    failures: int
    error: str | None
    via: str | None
    started_at: datetime
    ended_at: datetime | None


class Effect(BaseModel):
    id: str
    tool: str
    key: UUID
    status: str
    run: UUID | None
    step: str
    arguments: Any
    attempts: int
    sent_at: datetime | None
    reference: str | None
    via: str | None
    note: str | None
    duplicated: bool
    needs_approval: bool | None = Field(description="Of a simulated effect: whether it would have needed approval")


class Charge(BaseModel):
    step: str
    attempt: int
    kind: str
    name: str
    model: str | None
    provider: str | None
    status: str
    outcome: str | None
    detail: str | None
    cost: Dollars
    reserved: Dollars
    input_tokens: int
    output_tokens: int
    at: datetime


class Decision(BaseModel):
    by: str
    verdict: str
    reason: str | None
    at: datetime


class Fact(BaseModel):
    label: str
    value: Any


class Evidence(BaseModel):
    title: str
    facts: list[Fact]


class Request(BaseModel):
    id: UUID
    run: UUID
    tenant: str | None
    tool: str
    arguments: Any
    due: datetime
    kind: str
    status: str
    step: str
    summary: str | None
    amount: str | None = Field(description="A decimal")
    currency: str | None
    evidence: list[Evidence]
    has_files: bool = Field(description="Whether the tool is given the workspace, which `/diff` shows")
    answer_schema: dict[str, Any] | None = Field(description="The JSON Schema of a question's answer")
    answer: Any
    replaces: UUID | None = Field(description="The request of which this is an edit")
    replaced_by: UUID | None = Field(description="The request that an edit of this one made")
    decisions: list[Decision]


class ChangedFile(BaseModel):
    path: str
    change: str = Field(description="added, removed, changed or unchanged")
    notes: list[str]
    patch: list[str] = Field(description="The lines of a unified diff")


class Diff(BaseModel):
    files: list[ChangedFile]
    next: int | None = Field(description="The `start` of the next part")


class SignalReceipt(BaseModel):
    run: UUID
    name: str
    sent: bool = Field(description="False if one with this key was already sent")


def page_of(item: Any) -> Any:
    return create_model(f"{item.__name__}Page", items=(list[item], ...), next=(str | None, ...))
