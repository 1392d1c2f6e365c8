"""Runs an existing agent of the OpenAI Agents SDK durably. It needs the extra `waypost[openai-agents]`."""

from waypost.openai_agents.runner import run, run_streamed, run_sync
from waypost.openai_agents.tools import tool_options

__all__ = ["run", "run_streamed", "run_sync", "tool_options"]
