"""Agents that call models, for real workers."""

from waypost import agent, each, generate, spawn, step


@agent(policy="capped")
def swarm(label: str = "root", width: int = 10) -> int:
    """Each child starts one child more, and all but the root make one call. Returns the number of calls."""
    children = [
        spawn(swarm, {"label": f"{label}.{number}", "width": int(width > 1)}, key=str(number))
        for number in range(width)
    ]
    if label != "root":
        generate(label, model=label, max_tokens=300)
    return (label != "root") + sum(child.result() for child in children)


@agent
def one_question(prompt: str = "Hello.", timeout: float | None = None) -> str:
    return generate(prompt, max_tokens=300, timeout=timeout)


@step
def count(number: int) -> int:
    return number


@agent(policy="capped")
def crowd(children: int = 3) -> int:
    started = [spawn(crowd, {"children": 0}) for _ in range(children)]
    return len(each(range(30), count, concurrency=4)) + sum(child.result() for child in started)
