"""Signals that address a run by its agent and key, and start one if none is open.

Senders lock the run that holds the key, and then its open forks. Until there is one, a unique index orders them.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID, uuid5

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Greatest

from waypost.runs import conf, values
from waypost.runs.control import artifacts, signals, submission
from waypost.runs.database import clock
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.errors import Refused
from waypost.runs.models import Run, Signal
from waypost.runs.models.run import in_family
from waypost.runs.state import blobs, chains, events, lifecycle
from waypost.runs.text import require_label


class BadSignal(Refused):
    """The signal is at fault, and not the submission that came with it."""


def submit(
    agent: AgentDefinition, given: Mapping[str, Any] | None, *, signal: values.Signal | None = None, **options: Any
) -> Run:
    """Takes the options of `submission.submit`. With a signal, it returns the run that has that signal."""
    start = partial(submission.submit, agent, given, **options)
    if signal is None:
        return start()
    if not isinstance(signal, values.Signal):
        raise Refused(f'signal= takes a Signal, as in Signal("message", "Hello"), not {signal!r:.60}.')
    if (key := options.get("key")) is None:
        raise BadSignal("A submission with a signal needs a key, by which the next signal finds the same run.")
    find = partial(submission.holder, agent.name, require_label(key, "A run's key"), options.get("tenant", ""))
    actor = user.get_username() if (user := options.get("user")) else ""
    observe = bool(options.get("observe"))
    with transaction.atomic():
        holder, run = _lock_holder(find, start)
        address = _address(holder, observe=observe)
        if earlier := _sent_before(address, signal, observe=observe):
            return earlier
        is_new = run is None
        if run:
            start()  # It refuses other input, which may mean that two people were given one key.
            _renew_deadline(run)
        else:
            run = start(generation=holder.generation + 1)
            _move(_unread(holder).filter(address=address), holder, run)
        try:
            signals.send(
                run, signal.name, signal.payload, key=signal.key, actor=actor, address=address, starts_run=is_new
            )
        except Refused as error:
            raise BadSignal(str(error)) from None
        return Run.objects.get(id=run.id)


def start_next_if_unread(ended: Run, agent: AgentDefinition) -> None:
    """In the commit that ends a run. A signal to its key that came too late for it starts the key's next run.

    Only one of a name that this run has read does, or a signal that the agent never reads would start runs for ever.
    """
    read = ended.signals.exclude(consumed_by="").filter(name=OuterRef("name"))
    if not ended.signals.filter(Exists(read), consumed_by="", address__isnull=False).exists():
        return
    unread = _unread(ended).filter(address__isnull=False)
    if (holder := _holder_behind(ended)) and unread.filter(Exists(read)).exists():
        arguments = agent.parameters.restore(blobs.unpack(chains.first(ended).input))
        like: dict[str, Any] = ended.whose | {"observe": ended.observe}
        new = submission.create(agent, arguments, ended.policy.name, **like, **_next_key(holder))
        artifacts.admit(new.id, submission.artifacts_in(arguments))
        _move(unread, ended, new)


def pass_on(old: Run, new: Run) -> None:
    """In the commit that ends `old` and creates `new`, which gets its key and all the signals that it has not read."""
    if holder := _holder_behind(old):
        Run.objects.filter(id=new.id).update(**(keyed := _next_key(holder)))
        vars(new).update(keyed)
    _move(_unread(old), old, new)


def _lock_holder(find: Callable[[], Run | None], start: Callable[[], Run]) -> tuple[Run, Run | None]:
    """The run that has the key, and the one of it and its forks that still takes signals."""
    while True:
        holder = find() or start()
        # A statement of its own, so that the next one sees a fork that was being made.
        list(lifecycle.locking().filter(id=holder.id).values_list("id"))
        unended = list(lifecycle.locking().filter(_family(holder), ended_at=None).order_by("created_at"))
        # The key may have passed on while this waited for the locks.
        if find() == holder:
            return holder, next((run for run in unended if not run.stop), None)


def _renew_deadline(run: Run) -> None:
    """The default is there to end forgotten runs, which this one is not. A policy's `duration` is a cap, and stays."""
    later = Greatest("deadline", clock.expression(conf.run_timeout()))
    Run.objects.filter(id=run.id, policy__max_duration=None).update(deadline=later)


def _holder_behind(run: Run) -> Run | None:
    """The run itself or its original, if that still has a key and this run acts for it."""
    first = Run.objects.defer(*lifecycle.BULKY).filter(id=run.known_id, observe=run.observe).exclude(key="").first()
    is_held = first and not run.rehearsal and submission.holder(first.agent, first.key, first.tenant) == first
    return first if is_held else None


def _next_key(holder: Run) -> dict[str, Any]:
    return {"key": holder.key, "generation": holder.generation + 1}


def _address(holder: Run, *, observe: bool) -> UUID:
    """What was sent only to be observed is kept apart, so that no run acts on it."""
    return uuid5(UUID(int=0), json.dumps([holder.agent, holder.key, holder.tenant, observe]))


def _sent_before(address: UUID, signal: values.Signal, *, observe: bool) -> Run | None:
    if signal.key is None:
        return None
    name, key = require_label(signal.name, "A signal's name"), require_label(signal.key, "A signal's key")
    # A fork has copies, and one that only observes beside its original answers nobody.
    same = Signal.objects.filter(address=address, name=name, key=key, run__observe=observe, run__rehearsal=False)
    if (earlier := same.select_related("run").order_by("run__created_at").last()) is None:
        return None
    signals.require_same(earlier, signals.encoded(signal.payload))
    return earlier.run


def _family(run: Run) -> Q:
    """Those of a run and its forks that act in turn. One that observes beside them has only copies of their signals."""
    return in_family(run.known_id) & Q(observe=run.observe, rehearsal=run.rehearsal)


def _unread(run: Run) -> QuerySet[Signal]:
    """Those that no run of its family has taken. A fork's copy of a signal has the time of its original."""
    family = list(Run.objects.filter(_family(run)).values_list("id", flat=True))
    sent = Signal.objects.filter(run__in=family)
    taken = sent.filter(sent_at=OuterRef("sent_at")).exclude(consumed_by="")
    return sent.filter(~Exists(taken), consumed_by="")


def _move(unread: QuerySet[Signal], old: Run, new: Run) -> None:
    copies = list(unread.order_by("sent_at", "id"))
    Signal.objects.filter(id__in=[signal.id for signal in copies]).delete()
    moved = {signal.sent_at: signal for signal in copies}.values()
    for signal in moved:
        data = blobs.unpack(signal.payload)
        with suppress(Refused):  # It only looks like an artifact, and was accepted as plain data.
            artifacts.admit_own(new, artifacts.named_in(data))
        signal.pk, signal.run, signal.payload = None, new, blobs.pack(new.id, data)
    Signal.objects.bulk_create(moved, batch_size=2000)
    if moved:
        events.log(old.id, "signal.passed_on", count=len(moved), next=new.id)
