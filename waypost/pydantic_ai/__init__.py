"""Runs an existing pydantic-ai Agent durably. Importing this imports pydantic-ai, which takes seconds."""

from waypost.pydantic_ai.capability import WaypostDurability

__all__ = ["WaypostDurability"]
