"""A function's parameters: binding, checking and restoring its arguments by name."""

import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from functools import cached_property
from inspect import Parameter
from itertools import islice
from types import AsyncGeneratorType, GeneratorType, SimpleNamespace
from typing import Any

from waypost.runs import awaiting, codec
from waypost.runs.declarations import options
from waypost.runs.masking import MASK

Arguments = dict[str, Any]

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
GENERATORS = {GeneratorType, AsyncGeneratorType}


def masked(arguments: Any, secret: Collection[str]) -> Any:
    if not secret or not isinstance(arguments, dict):
        return arguments
    return {name: MASK if name in secret else value for name, value in arguments.items()}


def copied(arguments: Arguments) -> Arguments:
    """For a function that may change them. Its look-up, its fallback and the agent must see them as recorded."""
    return arguments if codec.is_flat(arguments) else {name: _copy(value) for name, value in arguments.items()}


def _copy(value: Any) -> Any:
    try:
        return deepcopy(value)
    except Exception:
        return value  # Such as a read-only view, or a model with a client among its private attributes.


def takes(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with that many arguments in order."""
    try:
        inspect.signature(function).bind(*range(count))
    except ValueError:
        return True  # It has no signature, like some built-in functions.
    except TypeError:
        return False
    return True


def _fits(value: Any) -> bool:
    try:
        codec.to_tree(value)
    except codec.Unstorable:
        return False
    return True


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.signature = inspect.signature(function)
        everything = self.signature.parameters
        self.extras = next((name for name, one in everything.items() if one.kind is Parameter.VAR_KEYWORD), None)
        self.named = {name: one for name, one in everything.items() if name != self.extras}
        # Then a call that passes every argument needs no binding and no defaults.
        self._all_positional = all(one.kind in POSITIONAL for one in everything.values())

    @cached_property
    def hints(self) -> dict[str, Any]:
        hints = {name: self._resolve(parameter.annotation) for name, parameter in self.named.items()}
        for name, parameter in self.named.items():
            if parameter.kind is Parameter.VAR_POSITIONAL:
                hints[name] = tuple[hints[name], ...]  # type: ignore[valid-type]
            elif parameter.default is None:
                hints[name] = hints[name] if hints[name] is Any else typing.Optional[hints[name]]  # noqa: UP045
        return hints

    @cached_property
    def returns(self) -> Any:
        return self._resolve(self.signature.return_annotation)

    @cached_property
    def required(self) -> list[str]:
        return [
            name
            for name, parameter in self.named.items()
            if parameter.default is Parameter.empty and parameter.kind is not Parameter.VAR_POSITIONAL
        ]

    @cached_property
    def schema(self) -> dict[str, Any]:
        properties: dict[str, Any] = {}
        shared: dict[str, Any] = {}
        for name, hint in self.hints.items():
            properties[name] = codec.json_schema(hint)
            shared |= properties[name].pop("$defs", {})
        schema = {"type": "object", "properties": properties, "required": self.required}
        return schema | {"additionalProperties": self.extras is not None} | ({"$defs": shared} if shared else {})

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        if not kwargs and len(args) == len(self.named) and self._all_positional:
            return dict(zip(self.named, args))  # noqa: B905 (The lengths were just compared.)
        arguments = dict(self.signature.bind(*args, **kwargs).arguments)
        extras = arguments.pop(self.extras or "", {})
        return arguments | extras

    def with_defaults(self, arguments: Arguments) -> Arguments:
        defaults = {name: one.default for name, one in self.named.items() if one.default is not Parameter.empty}
        merged = defaults | arguments
        return {name: merged[name] for name in self.named if name in merged} | arguments

    def completed(self, arguments: Arguments) -> Arguments:
        """With the defaults that can be stored. The others, such as a client object, are part of the code."""
        return {
            name: value for name, value in self.with_defaults(arguments).items() if name in arguments or _fits(value)
        }

    def call(self, function: Callable[..., Any], arguments: Arguments, finish: options.Finish = awaiting.finish) -> Any:
        """Calls `function`, which has these parameters in this order, whatever it names them."""
        result = self.start(function, arguments)
        # A decorator can hide a generator. A plain function that returns one has done its own work.
        if inspect.isawaitable(result) or (
            type(result) in GENERATORS and options.is_generator(inspect.unwrap(function))
        ):
            return options.finished(result, getattr(function, "__name__", function), finish)
        return result

    def start(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        if self._all_positional and arguments.keys() == self.named.keys():
            return function(*[arguments[name] for name in self.named])
        keywords = self.with_defaults(arguments)
        positional = []
        for name, parameter in self.named.items():
            if parameter.kind in POSITIONAL:
                positional.append(keywords.pop(name))
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                positional.extend(keywords.pop(name, ()))
        return function(*positional, **keywords)

    def ask(self, option: Callable[..., Any], arguments: Arguments) -> Any:
        """Calls an option such as `once`, which takes all the arguments in order or just some of them by name."""
        named = self.named_by(option, arguments)
        return self.call(option, arguments) if named is None else option(**named)

    def cannot_call(self, function: Callable[..., Any]) -> bool:
        """Whether it surely does not take all the arguments in order."""
        return self._all_positional and not takes(function, len(self.named))

    def cannot_ask(self, option: Callable[..., Any]) -> bool:
        return self.cannot_call(option) and self.named_by(option, dict.fromkeys(self.named)) is None

    def named_by(self, option: Callable[..., Any], arguments: Arguments) -> Arguments | None:
        """The arguments that an option takes by name, or None if it takes them all in order."""
        everything = self.with_defaults(arguments)
        try:
            wanted = inspect.signature(option).parameters
        except (TypeError, ValueError):
            return None
        by_name = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        if all(name in everything and one.kind in by_name for name, one in wanted.items()):
            return {name: everything[name] for name in wanted}
        return None

    def parse(self, given: Mapping[str, Any], limit: int | None = None) -> Arguments:
        """Arguments that come from outside. Validators convert them here, and never again."""
        arguments = self._decode(codec.encode(dict(given), limit), codec.from_tree)
        if dropped := list(islice(codec.dropped_fields(dict(given), arguments), 5)):
            raise codec.Mismatch("; ".join(dropped))
        if arguments != given:
            try:
                self.restore(codec.encode(arguments))
            except codec.Mismatch as error:
                why = "A validator must accept what it returns, since stored values are checked again"
                raise codec.Mismatch(f"{why} ({error})") from None
        return arguments

    def restore(self, data: bytes) -> Arguments:
        return self._decode(data, codec.as_stored)

    def _decode(self, data: bytes, build: Callable[[Any, Any], Any]) -> Arguments:
        """Names every argument that is missing, unknown or of the wrong type."""
        tree = codec.load(data)
        given = dict(tree["$dict"]) if "$dict" in tree else tree
        problems = [f"{name}: this is required" for name in self.required if name not in given]
        arguments = {}
        for name, item in given.items():
            if name not in self.named and self.extras is None:
                problems.append(f"{name}: there is no such parameter (it takes {', '.join(self.named) or 'none'})")
                continue
            try:
                arguments[name] = build(item, self.hints.get(name, Any))
            except codec.Mismatch as error:
                problems.append(f"{name}: {error}")
        if problems:
            raise codec.Mismatch("; ".join(problems))
        return arguments

    def restore_exactly(self, data: bytes) -> Arguments | None:
        """The stored arguments, or None if the annotations do not bring back the very same values."""
        try:
            arguments = self.restore(data)
        except codec.Mismatch:
            return None
        return arguments if codec.is_same(data, codec.encode(arguments)) else None

    def _resolve(self, annotation: Any) -> Any:
        if annotation is Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"it": annotation})
        namespace = getattr(inspect.unwrap(self.function), "__globals__", {})
        try:
            return typing.get_type_hints(holder, namespace, include_extras=True)["it"]
        except (NameError, TypeError):
            # Typically a name imported only for the type checker.
            return Any
