"""The HTTP API. Only `urls` and the modules that it imports need django-ninja, so commands never load it."""
