from waypost.tools.models.effect import Effect
from waypost.tools.models.hold import Hold
from waypost.tools.models.language_model import LanguageModel
from waypost.tools.models.mcp_tool import McpTool
from waypost.tools.models.once import Restore, RetiredTool, Reuse
from waypost.tools.models.provider import Provider
from waypost.tools.models.transcript import Passage, Transcript
