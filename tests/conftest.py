from hypothesis import settings

pytest_plugins = [
    "tests.support.browser",
    "tests.support.launch",
    "tests.support.servers",
]

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
