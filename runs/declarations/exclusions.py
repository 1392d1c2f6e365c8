"""`workspace_exclude=`. Importable before Django is set up."""

import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from functools import cache


@cache
def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """As in .gitignore, a pattern is for a name at any depth unless it has a slash before its end.

    What lies in a folder that is left out is left out too.
    """
    rules = []
    for given in patterns:
        pattern = given.strip().rstrip("/") if isinstance(given, str) else ""
        names = pattern.removeprefix("./").removeprefix("**/").lstrip("/").split("/")
        if pattern.startswith("!") or {"", ".", "..", "**"} & set(names):
            raise ValueError(
                f'workspace_exclude= takes names or paths within the workspace, such as ".venv", "*.pyc" or '
                f'"/build", with no "!" and no "**" but at the start, not {given!r}.'
            )
        is_anywhere = "/" not in pattern or pattern.startswith("**/")
        rules.append((is_anywhere, [re.compile(translate(name)).match for name in names]))

    def is_left_out(path: str) -> bool:
        names = path.split("/")
        # "logs" or "build" would take a part of a repository with it.
        return ".git" not in names[:-1] and any(
            all(fits(name) for fits, name in zip(rule, names[start:], strict=False))
            for is_anywhere, rule in rules
            for start in range(len(names) - len(rule) + 1)
            if is_anywhere or not start
        )

    return is_left_out
