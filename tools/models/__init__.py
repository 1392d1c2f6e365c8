from tools.models.effect import Effect
from tools.models.hold import Hold

__all__ = ["Effect", "Hold"]
