"""The summary as a mail, sent through Django's mail back end."""

from pathlib import Path
from typing import Annotated, Any

from waypost import DoNotRetry, Retry

from .summary import Summary


class _LooksLikeAnAddress:
    """Not pydantic's `Field(pattern=)`: every `submit` loads this example, and would pay for that import."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        pattern = r"^[A-Za-z0-9_+'-]+(\.[A-Za-z0-9_+'-]+)*@[\w-]+(\.[\w-]+)*$"
        message = "it must be one mail address, such as accounts@example.com"
        return core_schema.custom_error_schema(
            handler(source) | {"pattern": pattern}, "address", custom_error_message=message
        )


Address = Annotated[str, _LooksLikeAnAddress()]


def send(to: str, out: Path, summary: Summary) -> None:
    from waypost.connectors import Mail  # Late, like pydantic above.

    subject = f"Reconciled {sum(summary.findings.values())} files: {summary.posted} posted"
    try:
        Mail().send(to, subject, _body(out, summary))
    except DoNotRetry as error:  # That would fail a run whose postings are all made.
        raise Retry(f"The mail server did not take the summary for {to}: {error}") from error


def _body(out: Path, summary: Summary) -> str:
    sections = {
        "Findings": [f"{name}: {count}" for name, count in summary.findings.items()],
        f"Postings to {out}": [
            f"posted: {summary.posted}",
            f"posted by an earlier run: {summary.already_posted}",
            f"rejected: {summary.rejected}",
            f"timed out: {summary.timed_out}",
        ],
        "Not posted": [f"{file}: {reason}" for file, reason in summary.not_posted.items()],
        "Set aside": [f"{file}: {reason}" for file, reason in summary.set_aside.items()],
        "Posted, but no longer in the file": summary.missing_from_out,
        "Folders that were not searched": summary.skipped_folders,
    }
    body = "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)
    return body.encode(errors="backslashreplace").decode() + "\n"
