"""LangGraph runs a node from its top again after an `interrupt`, or to retry it. Its writes would be new calls."""

from collections import defaultdict
from functools import partial

from langchain_core.runnables import ensure_config

from waypost.frameworks.places import refuse
from waypost.runs import context
from waypost.runs.engine.scope import ON_CALL
from waypost.runs.engine.session import Session
from waypost.tools.effects import resuming
from waypost.tools.models import Effect

# For each of a graph's tasks: the name of the call behind each key, for each time that its node was started.
Starts = dict[str, list[dict[str, str]]]


def note_start(task: str) -> None:
    session = context.session()
    starts: Starts = session.memo.setdefault("calls of nodes", defaultdict(list))
    session.memo[ON_CALL] = partial(_note_call, session, starts)
    starts[task].append({})


def _note_call(session: Session, starts: Starts, name: str, key: str) -> None:
    metadata = ensure_config().get("metadata", {})
    *earlier, made = starts.get(metadata.get("langgraph_checkpoint_ns", "")) or [{}]
    made[key] = name
    if any(_has_written(session, old) for calls in earlier for old, called in calls.items() if called == name):
        refuse(
            f"The node {metadata['langgraph_node']} runs again, after an interrupt or to be retried, and would call "
            f"{name} a second time. Call it after the interrupt or in a node of its own, or declare it with once="
        )


def _has_written(session: Session, key: str) -> bool:
    if (saved := session.saved.get(key)) is None or saved.kind not in ("tool", "step"):
        return saved is not None and saved.kind == "spawn"
    done = Effect.objects.filter(run_id=session.run.id, step_key=key, status=Effect.Status.DONE, once="")
    effect = session.journal.read(done.first)
    return effect is not None and not ((tool := resuming.tool_of(effect)) and tool.repeatable)
