"""The real settings, pointed at this process's throw-away servers and blind to the developer's own."""

from tests.support.sandbox import isolate_environment

isolate_environment()

from config.settings import *  # noqa: E402, F403

SECRET_KEY = "only-for-tests"
# The first hashes quickly; the second reads the passwords that real commands set.
PASSWORD_HASHERS = [
    "django.contrib.auth.hashers.MD5PasswordHasher",
    "django.contrib.auth.hashers.PBKDF2PasswordHasher",
]
WHITENOISE_AUTOREFRESH = True  # Otherwise every test client scans all static files.
