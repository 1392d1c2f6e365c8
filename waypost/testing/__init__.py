"""Tools for testing agents. They need Django set up and a test database, as pytest-django provides."""

from waypost.testing.sandbox import Sandbox, SandboxRun

__all__ = ["Sandbox", "SandboxRun"]
