"""A form made from a JSON Schema, with a field for each value inside its objects."""

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from django import forms
from django.http import QueryDict

from waypost.approvals import fields
from waypost.console.review.controls import NOTHING, UPLOAD, Control, control_for
from waypost.runs.codec import schemas
from waypost.runs.control import artifacts
from waypost.runs.control.artifacts import FIELD_TYPES, is_file
from waypost.runs.errors import StorageError
from waypost.runs.state import streaming
from waypost.runs.text import sentence
from waypost.runs.values import Artifact, name_of

DEEPEST = 4
# Django refuses a form of over 1,000 fields. Past this, objects are edited as JSON.
MOST_FIELDS = 200


@dataclass(frozen=True)
class Slot:
    path: tuple[str, ...]
    schema: dict[str, Any]
    control: Control
    value: Any
    required: bool
    nullable: bool
    description: str

    @property
    def place(self) -> str:
        return fields.name(self.path)

    @property
    def shown(self) -> str:
        return "" if self.value is NOTHING or self.value is None else self.control.show(self.value)


class SchemaForm(forms.Form):
    """With a `value` it edits that, and its result holds only what was changed. Without, it asks for a new one, and
    may start from a `draft`."""

    def __init__(
        self,
        schema: dict[str, Any],
        data: QueryDict | None,
        value: Any = NOTHING,
        secret: Collection[str] = (),
        *,
        draft: Any = NOTHING,
        files: Any = None,
        tenant: str = "",
    ) -> None:
        super().__init__(data, None if data is None else files)
        self.schema, self.secret, self.editing = schema, secret, value is not NOTHING
        self.tenant = tenant
        self.fixed = fields.fixed(schema, value) if self.editing else {}
        self.found: dict[tuple[str, ...], Any] = {}
        start = value if self.editing else draft
        for deepest in (DEEPEST, 1):
            self.slots = {f"field-{n}": slot for n, slot in enumerate(self._slots(schema, start, (), True, deepest))}
            if len(self.slots) <= MOST_FIELDS:
                break
        # An edit has no field for a file. It stays as it is.
        self.kept_files = [slot for slot in self.slots.values() if self.editing and slot.control is UPLOAD]
        self.slots = {name: slot for name, slot in self.slots.items() if slot not in self.kept_files}
        for name, slot in self.slots.items():
            hint = f"Empty means {slot.value['name']} again." if is_file(slot.value) else slot.control.hint
            self.fields[name] = forms.CharField(
                label=slot.path[-1] if slot.path else "Your answer",
                initial=slot.shown,
                required=False,
                strip=False,
                widget=slot.control.widget,
                help_text=f"{slot.description} {hint}".strip(),
            )

    def sections(self) -> list[tuple[str, list[forms.BoundField]]]:
        runs = groupby(self.slots, lambda name: ".".join(self.slots[name].path[:-1]))
        return [(title, [self[name] for name in names]) for title, names in runs]

    def left_out(self) -> list[str]:
        """The fixed values that would otherwise have a field."""
        edited = {slot.path for slot in self.slots.values()}
        return [fields.name(place) for place in self.fixed if not any(place[: len(one)] == one for one in edited)]

    def result(self) -> Any:
        if () in self.found:
            return self.found[()]
        whole: dict[str, Any] = {}
        for path, value in self.found.items():
            inner = whole
            for name in path[:-1]:
                inner = inner.setdefault(name, {})
            inner[path[-1]] = value
        return whole

    def clean(self) -> None:
        for name, slot in self.slots.items():
            if name in self.errors:
                continue
            text = self.cleaned_data[name].replace("\r\n", "\n")
            if self.editing and (text == slot.shown or self[name].data is None):
                continue
            try:
                value = self._file(slot, self.files.get(name)) if slot.control is UPLOAD else self._read(slot, text)
                if value is not NOTHING:
                    self.found[slot.path] = value
            except ValueError as error:
                self.add_error(name, str(error))

    def _file(self, slot: Slot, upload: Any) -> Any:
        if upload is None:
            return slot.value if is_file(slot.value) else self._read(slot, "")
        try:
            streaming.require_bearable(upload.size, upload.name)
            return asdict(artifacts.upload(upload, name_of(upload.name), None, self.tenant))
        except StorageError as error:
            raise ValueError(str(error)) from None

    def _read(self, slot: Slot, text: str) -> Any:
        if not text.strip():
            if slot.nullable:
                return None
            # To leave out what was cleared would bring its default back.
            was_cleared = slot.control.blank_is_text and slot.shown
            if not (self.editing or slot.required or was_cleared):
                return NOTHING
            is_unanswered = slot.required and not self.editing and slot.schema.get("type") != "array"
            if is_unanswered or not slot.control.blank_is_text:
                raise ValueError("This needs a value.")
        value = slot.control.read(text)
        if problem := schemas.problem(slot.schema | {"$defs": self.schema.get("$defs", {})}, value):
            raise ValueError(sentence(problem))
        return value

    def _slots(self, schema: Any, value: Any, path: tuple[str, ...], required: bool, deepest: int) -> Iterator[Slot]:
        schema = self._resolved(schema)
        every = [self._resolved(one) for one in schema.get("anyOf") or schema.get("oneOf") or [schema]]
        options = [one for one in every if one.get("type") != "null"]
        nullable = every != options
        only = options[0] if len(options) == 1 else {}
        properties = only.get("properties", {})
        if value is NOTHING and not self.editing:
            value = schema.get("default", NOTHING)
        if is_file(value) or (only.get("title") == Artifact.__name__ and properties.keys() == FIELD_TYPES.keys()):
            yield Slot(path, schema, UPLOAD, value, required, nullable, "")
            return
        if isinstance(value, dict):
            names = list(dict.fromkeys([*value, *properties] if self.editing else [*fields.in_order(only), *value]))
        else:
            # An object that may be left out is one field: its own fields could not say "none of us".
            names = fields.in_order(only) if value is NOTHING and required and not nullable else []
        if (names or (self.editing and not path)) and len(path) < deepest:
            for name in names:
                if (path or name not in self.secret) and (*path, name) not in self.fixed:
                    inner = value.get(name, NOTHING) if isinstance(value, dict) else NOTHING
                    inner_schema = properties.get(name, only.get("additionalProperties"))
                    yield from self._slots(
                        inner_schema, inner, (*path, name), name in only.get("required", ()), deepest
                    )
            return
        if only.get("type") == "array":
            item = self._resolved(only.get("items"))
            options = [only | {"choices": [self._resolved(one) for one in item.get("anyOf") or [item]]}]
        control = control_for(options, value, is_answer=not self.editing)
        yield Slot(path, schema, control, value, required, nullable, str(schema.get("description", "")))

    def _resolved(self, schema: Any) -> dict[str, Any]:
        if not isinstance(schema, dict):
            return {}
        name = str(schema.get("$ref", "")).removeprefix("#/$defs/")
        rest = {key: item for key, item in schema.items() if key != "$ref"}
        return self.schema.get("$defs", {}).get(name, {}) | rest
