from hypothesis import settings

pytest_plugins = [
    "tests.support.browser",
    "tests.support.cluster",
    "tests.support.in_process",
    "tests.support.launch",
    "tests.support.model_server",
    "tests.support.receiver",
    "tests.support.servers",
]

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
