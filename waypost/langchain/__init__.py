"""Runs a LangChain agent or a LangGraph graph durably. It needs the extra `waypost[langchain]`."""

from waypost.langchain.middleware import WaypostMiddleware, tool_node
from waypost.langchain.model import chat_model
from waypost.langchain.tools import tool_options

__all__ = ["WaypostMiddleware", "chat_model", "tool_node", "tool_options"]
