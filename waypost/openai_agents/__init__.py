"""Runs an existing agent of the OpenAI Agents SDK durably. It needs the extra `waypost[openai-agents]`."""

from waypost.openai_agents.runner import run
from waypost.openai_agents.tools import tool_options

__all__ = ["run", "tool_options"]
