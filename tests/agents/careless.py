"""Code as it is written for engines that have only steps."""

import asyncio

from django.contrib.auth.models import Group
from django.db import transaction

from tests.guard.clients import with_urllib
from waypost import agent, each, step, tool


@step
def post_plainly(url: str) -> None:
    with_urllib(url, {})


@step
@transaction.atomic
def post_in_a_transaction(url: str) -> None:
    Group.objects.count()
    with_urllib(url, {})


@step
def post_in_a_coroutine(url: str) -> None:
    async def send():
        with_urllib(url, {})

    asyncio.run(send())


@step
def save_then_post(url: str) -> None:
    Group.objects.create(name="saved once")
    with_urllib(url, {})


WAYS = [post_plainly, post_in_a_transaction, post_in_a_coroutine, save_then_post]


@agent
def post_in_a_step(url: str, way: int) -> None:
    WAYS[way](url)


@agent
def crowd_of_transactions(url: str) -> None:
    each([url] * 30, post_in_a_transaction, concurrency=30)


@tool
def post_as_a_tool(url: str) -> None:
    with_urllib(url, {})


@agent
def walking_a_cursor(url: str) -> list[str]:
    names = []
    for group in Group.objects.filter(name__startswith="row").order_by("name").iterator(chunk_size=1):
        post_as_a_tool(url)
        names.append(group.name)
    return names


@agent
def tool_in_a_transaction(url: str, manual: bool) -> None:
    if manual:
        transaction.set_autocommit(False)
        post_as_a_tool(url)
    with transaction.atomic():
        post_as_a_tool(url)
