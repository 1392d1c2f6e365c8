import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application

from waypost.local.home import Home

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "waypost.config.settings")

_home = Home(settings.WAYPOST_HOME)  # Loading the settings also brings .env into the environment.
if not os.environ.get("SECRET_KEY", "").strip():
    settings.SECRET_KEY = _home.ensure_secret_key()

application = get_wsgi_application()
