"""Model calls. Only `client`, `failures` and `wire` import pydantic-ai, which takes seconds: import them late."""
