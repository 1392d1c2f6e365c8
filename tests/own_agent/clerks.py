from pydantic_ai import Agent
from pydantic_ai.toolsets import DynamicToolset, FunctionToolset

from waypost import agent
from waypost.pydantic_ai import WaypostDurability


def clerk(*tools, capabilities=(), **options):
    return Agent(name="clerk", tools=tools, capabilities=[*capabilities, WaypostDurability()], **options)


def running(own, **options):
    @agent
    def work():
        return own.run_sync("Go.", **options).output

    return work


def dynamic(*tools, **options):
    return DynamicToolset(lambda ctx: FunctionToolset(tools), id="dynamic", **options)
