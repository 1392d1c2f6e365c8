"""Asks for a person's approval of a tool call where the code or a rule wants one."""

import logging
from typing import Any

from waypost.approvals import gate, requests, rules
from waypost.approvals.description import Description
from waypost.approvals.models import Request
from waypost.runs import codec, context
from waypost.runs.declarations.definitions import Definition
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.declarations.secrets import masked_in
from waypost.runs.engine import workspace
from waypost.runs.errors import describe
from waypost.runs.text import clean_json
from waypost.runs.workspace import history
from waypost.tools.definitions import ToolDefinition
from waypost.tools.effects.action import Action

logger = logging.getLogger(__name__)


def needs(action: Action) -> list[rules.Need]:
    step, tool = action.step, action.tool
    with context.entered(context.InCall(step.session, f"approval= of {tool}")):
        found = [rules.Need(why)] if (why := tool.reason_for_approval(action.arguments)) else []
    if applying := gate.rules_for(step.session, tool.name, writes=not tool.read_only):
        found += rules.needs(applying, codec.readable(action.encoded_arguments()))
    if family := action.family_writes:
        found += family.needs(step)
    return found


def request_if_needed(action: Action) -> None:
    if found := needs(action):
        tool = action.tool
        with context.entered(context.InCall(action.step.session, f"describe= of {tool}")):
            fields = description_fields(tool, action.arguments)
        if family := action.family_writes:
            fields = family.described(action, fields)
        if tool.sends_files:
            fields["workspace"] = _files(action)
        schema = clean_json(tool.parameters.schema)
        gate.request(action.step, action.encoded_arguments(), found, schema=schema, secret=list(tool.secret), **fields)


def _files(action: Action) -> dict[str, str]:
    step = action.step
    since, change = step.journal.read(lambda: history.since_first(step.session.run.id, workspace.given(step)))
    return {"since": since} | change._asdict()


def withdraw_if_for_other_files(action: Action, request: Request) -> bool:
    """As when the tool has come to declare workspace=True since it asked."""
    if not action.tool.sends_files or (request.workspace or {}).get("after") == workspace.given(action.step):
        return False
    why = "It did not show the files that the tool would get."
    action.step.journal.transaction(lambda: requests.close(request, Request.Status.WITHDRAWN, detail=why))
    return True


def description_fields(tool: ToolDefinition, arguments: Arguments) -> dict[str, Any]:
    """A description that fails costs only itself: the reviewer still sees the arguments."""
    if tool.describe is None:
        return {}
    try:
        description = tool.ask(tool.describe, arguments)
        fields = requests.described(Description(description) if isinstance(description, str) else description)
        everything = tool.parameters.with_defaults(arguments)
        return {name: masked_in(value, everything, tool.secret) for name, value in fields.items()}
    except Exception as error:
        logger.warning("describe= of %s failed: %s", tool, describe(error))
        return {}


def describe_edit(tool: Definition | None, arguments: bytes) -> dict[str, Any]:
    return description_fields(tool, tool.parameters.restore(arguments)) if isinstance(tool, ToolDefinition) else {}
