"""The API's upload, the downloads, and whose the bytes are."""

import io
import re
from dataclasses import asdict

import pytest
from asgiref.sync import async_to_sync
from django.core.management import call_command
from django.test import AsyncClient

from tests.artifacts.conftest import DATA, PART
from tests.tenants.conftest import member, post, tenants  # noqa: F401
from waypost import Artifact, agent, ask, step, tool
from waypost.api import gate
from waypost.approvals.models import Request
from waypost.display import downloads
from waypost.runs import limits
from waypost.runs.models import Blob, BlobCopy, BlobPart, BlobUse

pytestmark = pytest.mark.usefixtures("small_parts")


def upload(client, query="name=a.csv", data=DATA, content_type="application/x-www-form-urlencoded", **extra):
    return client.generic("POST", f"/api/v1/artifacts?{query}", data, content_type, **extra)


@pytest.fixture
def reading():
    @agent
    def reading(file: Artifact):
        return len(file.read())


def test_a_file_goes_in_by_upload_and_out_by_both_downloads(sandbox, reading, monkeypatch):
    monkeypatch.setattr(gate, "BODY_BYTES", PART)
    client = member("ann", "acme")
    made = upload(client)
    assert (made.status_code, made.json()["media_type"], made.json()["size"]) == (201, "text/csv", len(DATA))
    run = post(client, "/runs", agent="reading", input={"file": made.json()})
    sandbox.settle()
    assert client.get(run["Location"]).json()["result"] == len(DATA)

    use = BlobUse.objects.exclude(name="").get()
    for address in (made["Location"], page := f"/runs/{use.run_id}/artifacts/{use.id}/"):
        answer = client.get(address)
        assert (answer.streaming, answer["Content-Length"], answer.getvalue()) == (True, str(len(DATA)), DATA)
    BlobPart.objects.filter(start=2 * PART).update(data=b"changed")
    with pytest.raises(LookupError):
        client.get(page).getvalue()
    BlobPart.objects.update(name="elsewhere")
    assert [client.get(address).status_code for address in (made["Location"], page)] == [503, 503]


def test_a_bad_upload_names_its_cause_and_leaves_nothing(monkeypatch):
    client = member("ann", "acme", "globex")
    monkeypatch.setattr(limits, "ARTIFACT_BYTES", len(DATA))
    good = "name=a&tenant=acme"
    for answer, status, cause in [
        (upload(client, "tenant=acme&name="), 422, "name"),
        (upload(client, "name=a"), 403, "acme, globex"),
        (upload(client, "name=a&tenant=initech"), 403, "initech"),
        (upload(client, good, DATA + b"!"), 413, "3,017 bytes"),
        (upload(client, good, content_type="multipart/form-data; boundary=x"), 422, "the file itself"),
        (upload(client, good, headers={"Content-Encoding": "gzip"}), 422, "the file itself"),
        (upload(client, good, **{"wsgi.input": io.BytesIO(DATA[:-1])}), 400, "shorter"),
    ]:
        assert answer.status_code == status and cause in answer.json()["detail"]
    assert not (Blob.objects.exists() or BlobCopy.objects.exists())


def test_a_digest_tells_and_gives_another_tenant_nothing(sandbox, reading):
    @tool(once=lambda fields: 1)
    def echo(fields: dict) -> dict:
        return fields

    @step
    def forge(fields: dict):
        try:
            return Artifact(**fields).read()
        except LookupError as error:
            return str(error)

    @agent
    def prying(fields: dict):
        return forge(echo(fields))

    def attempts(file):
        pried = sandbox.run(prying, {"fields": file}, tenant="globex").result
        call_command("prune", "--older-than=0", stdout=io.StringIO())
        submitted = post(globex, "/runs", agent="reading", input={"file": file})
        return pried, submitted.json(), globex.get(f"/api/v1/artifacts/{file['digest']}").json()

    acme, globex = member("ann", "acme"), member("gus", "globex")
    file = asdict(Artifact.create(DATA, name="a.csv"))
    Blob.objects.all().delete()
    unknown = attempts(file)
    first = upload(acme)
    assert attempts(file) == unknown and "only its own artifacts" in unknown[0]

    second = upload(globex)
    assert (second.status_code, second.json(), Blob.objects.count()) == (201, first.json(), 1)
    assert post(globex, "/runs", agent="reading", input={"file": file}).status_code == 201
    assert [client.get(first["Location"]).getvalue() for client in (acme, globex)] == [DATA, DATA]


def test_a_file_in_an_answer_is_its_runs_tenants_whoever_else_has_the_bytes(sandbox):
    upload(member("ann", "acme"))
    run = sandbox.run(agent(name="asking")(lambda: len(ask("Which?", Artifact).read())), tenant="globex")
    client = member("gus", "globex")
    page = client.get(address := f"/approvals/{Request.objects.get().id}/").text
    hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page))
    (file := io.BytesIO(DATA)).name = "mine.bin"
    client.post(f"{address}answer/", hidden | {"field-0": file})
    sandbox.settle()
    assert run.result == len(DATA)


def test_a_download_stays_in_pieces_under_a_hosts_asgi_server(monkeypatch):
    monkeypatch.setattr(downloads, "PIECE_BYTES", PART)
    client = member("ann", "acme")
    address, token = upload(client)["Location"], {"Authorization": client.defaults["HTTP_AUTHORIZATION"]}

    async def pieces():
        answer = await AsyncClient().get(address, headers=token)
        assert answer.is_async, "Django would read it whole."
        return [piece async for piece in answer]

    assert async_to_sync(pieces)() == [DATA[start : start + PART] for start in range(0, len(DATA), PART)]
