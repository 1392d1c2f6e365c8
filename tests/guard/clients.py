"""The same POST through every client that the guard knows. Each raises for a status from 400 up."""

import asyncio
import http.client
import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from waypost.connectors import Http


def with_urllib(url, body):
    urllib.request.urlopen(url, json.dumps(body).encode(), timeout=30).close()


def with_an_open_connection(url, body):
    address = urlsplit(url)
    link = http.client.HTTPConnection(address.netloc, timeout=30)
    link.connect()
    link.request("POST", address.path, json.dumps(body))
    status = link.getresponse().status
    link.close()
    if status >= 400:
        raise OSError(status)


def with_requests(url, body):
    import requests

    requests.post(url, json=body, timeout=30).raise_for_status()


def with_httpx(url, body):
    import httpx

    httpx.post(url, json=body, verify=False, timeout=30).raise_for_status()


def with_async_httpx2(url, body):
    import httpx2

    async def send():
        async with httpx2.AsyncClient(verify=False, timeout=30) as client:
            (await client.post(url, json=body)).raise_for_status()

    asyncio.run(send())


def with_aiohttp(url, body):
    import aiohttp

    async def send():
        async with aiohttp.ClientSession(raise_for_status=True) as session, session.post(url, json=body):
            pass

    asyncio.run(send())


def in_a_pool(url, body):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(with_urllib, url, body).result()


def with_our_connector(url, body):
    Http(url).post(json=body)


CLIENTS = [with_urllib, with_an_open_connection, with_requests, with_httpx, with_async_httpx2, with_aiohttp, in_a_pool]
