from tools.models.effect import Effect
from tools.models.hold import Hold
from tools.models.language_model import LanguageModel
from tools.models.mcp_tool import McpTool
from tools.models.provider import Provider

__all__ = ["Effect", "Hold", "LanguageModel", "McpTool", "Provider"]
