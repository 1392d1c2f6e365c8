"""For scripts/setup: `python -m waypost.local postgres|redis` exits 1 if that server is needed and cannot be had."""

import sys
from typing import Any

from django.conf import Settings
from django.core.exceptions import ImproperlyConfigured

from waypost.local import SetupError, programs

try:
    settings: Any = Settings("waypost.config.settings")
except ImproperlyConfigured as error:
    print(error, file=sys.stderr)
    sys.exit(2)

try:
    if sys.argv[1] == "postgres" and settings.DATABASE_IS_PRIVATE:
        programs.postgres_folder(settings.WAYPOST_HOME)
    if sys.argv[1] == "redis" and settings.REDIS_IS_PRIVATE:
        programs.redis_server(settings.WAYPOST_HOME)
except SetupError as error:
    sys.exit(str(error))
