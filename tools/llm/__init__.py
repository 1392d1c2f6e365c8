"""Model calls. pydantic-ai takes seconds to import, so `calls` and `question` import late whatever needs it."""
