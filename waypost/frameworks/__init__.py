"""What the adapters for pydantic-ai, the OpenAI Agents SDK and LangChain share."""
