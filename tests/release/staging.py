"""Brings runs into every status and reason, for a release's dump.

It all happens a day ago. A limit is either an hour, and has passed at any restore, or a century.
"""

from contextlib import contextmanager, suppress
from datetime import timedelta

from django.contrib.auth.models import Group, User

from tests.support.model_server import calls
from waypost import Signal, signal, submit
from waypost.approvals import decisions
from waypost.approvals.models import Request, Rule
from waypost.notify.models import Channel
from waypost.runs.control import operating
from waypost.runs.database import clock
from waypost.runs.models import BudgetPolicy, Checkpoint, Run, Worker
from waypost.runs.worker import recovery, sweeper
from waypost.schedules.models import Schedule
from waypost.tools.models import LanguageModel, Provider

HOUR = timedelta(hours=1)


class Stage:
    def __init__(self, agents, sandbox, model_server):
        self.agents, self.sandbox, self.model_server = agents, sandbox, model_server

    def fill(self):
        clock.offset = -24 * HOUR
        self.settings()
        self.ended()
        self.blocked()
        self.waiting()
        self.models()
        self.frameworks()
        self.long_jobs()
        self.running()
        self.unclaimed()

    @contextmanager
    def trouble(self, name):
        """KeyboardInterrupt passes through the engine and records nothing, as the death of a worker would."""
        self.agents.troubles.add(name)
        with suppress(KeyboardInterrupt):
            yield
        self.agents.troubles.clear()

    def run(self, key, agent, policy=None, **arguments):
        return self.sandbox.run(agent, {"name": key} | arguments, key=key, policy=policy)

    def pay(self, key, way="blind", trouble=None, policy=None):
        with self.trouble(trouble):
            self.run(key, "pays", policy, way=way)

    def settings(self):
        for name in ("reviewer", "colleague"):
            User.objects.create_user(name).groups.add(Group.objects.get(name="waypost:reviewer"))
        BudgetPolicy.objects.create(name="frugal", max_cost_per_run=1)
        BudgetPolicy.objects.create(name="strict", max_cost_per_run=1, when_exceeded="fail")
        BudgetPolicy.objects.create(name="hasty", max_duration=timedelta(seconds=10))
        BudgetPolicy.objects.create(name="brief", max_duration=HOUR)
        named = {"tool": "ruled", "argument": "bill.name", "operator": "=="}
        Rule.objects.create(name="two", value="second vote", approvers=2, deadline=HOUR, on_deadline="wait", **named)
        Rule.objects.create(name="brief", value="expiry", deadline=HOUR, **named)
        Schedule.objects.create(name="nightly", agent="pays", cron="0 2 * * *", enabled=False)
        Channel.objects.create(name="team", addresses="team@example.com", enabled=False)
        prices = {"input_price": 1, "output_price": 1, "context_size": 100_000}
        service = Provider.objects.create(name="models")
        LanguageModel.objects.create(name="default", provider="openai-chat", model_id="any", service=service, **prices)

    def ended(self):
        self.pay("succeeded", "unique")
        self.run("failed", "pauses", until="failure")
        self.pay("unverifiable")
        self.pay("too dear", "costly", policy="strict")
        self.run("too late", "pauses", "hasty")
        self.run("cancelled", "pays", way="approved").cancel()

    def blocked(self):
        self.pay("unknown", trouble="hangs up")
        with self.trouble("down"):
            self.run("exhausted", "pays")
            self.sandbox.advance(60)
        self.run("conflict", "reuses")
        self.pay("crashes", trouble="kills its process")
        while dead := Run.objects.filter(status="running").first():
            recovery.revoke(dead.id, dead.epoch, recovery.Loss.PROCESS_DIED)
            with self.trouble("kills its process"):
                self.sandbox.settle()
        self.pay("verification", "doubtful")
        self.pay("budget", "costly", policy="frugal")
        for key, trouble in (("bug", "bug"), ("source", "old rate"), ("code", "old code")):
            with self.trouble(trouble):
                run = self.run(key, "pauses")
            run.signal("go", "went")
        run = self.run("corrupt", "pauses")
        whole = Checkpoint.objects.get(step__run=run.id, step__key="blind#0")
        Checkpoint.objects.filter(pk=whole.pk).update(output=b'"damaged"')
        run.signal("go", "went")
        whole.save()
        run = self.run("paused", "pauses")
        operating.pause(Run.objects.get(id=run.id))
        signal(run.id, "go", "went")

    def waiting(self):
        for key in ("approval", "edit", "rejection"):
            self.pay(key, "approved")
        self.pay("second vote", "ruled")
        decisions.approve(Request.objects.get(run__key="second vote"), User.objects.get(username="colleague"))
        self.pay("expiry", "ruled")
        for key, until in (("question", "answer"), ("signal", "signal"), ("undo", "signal"), ("timer", "timer")):
            self.run(key, "pauses", until=until)
        self.run("deadline", "pauses", "brief")
        for key, agent in (("branches", "branches"), ("loop", "loops"), ("values", "keeps"), ("children", "parent")):
            self.run(key, agent)
        self.pay("tool", "slow")
        self.pay("retry", trouble="busy")
        self.pay("provider", "provided", "busy")
        self.pay("settling", trouble="hangs up")

    def models(self):
        self.model_server.script.append({"name": "model", "amount": "12.50"})
        self.run("model", "reads")
        for key, agent in (("tool loop", "chooses"), ("own agent", "brings_its_own")):
            # The loop gets one turn behind it, since a resume starts from the state that a turn left.
            self.model_server.script += [calls(("missing", {})), calls(("refund", {"order": f"order of the {key}"}))]
            self.run(key, agent)

    def frameworks(self):
        self.run("tasks", "gathers")
        agents = {"openai": "brings_openai", "langchain": "brings_langchain", "async langchain": "awaits_langchain"}
        for key, agent in agents.items():
            self.model_server.script.append(calls(("send_back", {"order": f"order of the {key}"})))
            self.run(key, agent)
        self.model_server.script += [calls(("refund", {"order": "order of the chat"})), "I have asked."]
        self.sandbox.run("chats", {"name": "chat"}, key="chat", signal=Signal("message", "Refund it.", "first"))

    def long_jobs(self):
        self.run("files", "writes_files")
        self.run("chain", "relays")
        self.run("original", "gets_forked").fork("blind#0")
        self.sandbox.run("serves_a_tenant", {"name": "tenant"}, key="tenant", tenant="acme", labels={"customer": "17"})

    def running(self):
        self.pay("landed", "searchable", "dies after sending")
        self.pay("never sent", "searchable", "dies before sending")
        self.pay("landed with a key", "keyed", "dies after sending")
        self.pay("landed unseen", "blind", "dies after sending")

    def unclaimed(self):
        submit("pays", {"name": "version"}, key="version")
        clock.offset += timedelta(seconds=20)
        times = {"started_at": clock.now(), "heartbeat_at": clock.now(), "expires_at": clock.now() + HOUR}
        other = Worker.objects.create(host="example", pid=1, concurrency=1, serves=["other@1"], **times)
        sweeper.match_versions()
        other.delete()
        submit("pays", {"name": "queued"}, key="queued")
        submit("reuses", {"name": "succeeded"}, key="rerun")
