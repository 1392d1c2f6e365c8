"""Names a value's class, and finds it again among those that this process has loaded. Nothing is ever imported."""

import dataclasses
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any

# Waypost's own dataclasses, which their bare name is enough for.
OURS: dict[str, type] = {}
STORED_AS_TEXT = (Fraction, IPv4Address, IPv4Network, IPv6Address, IPv6Network)
FILLED = (OrderedDict, defaultdict, dict, deque, list, set, bytearray)
BUILT_IN = (*FILLED, tuple, frozenset, str, int, float, bytes, Decimal)
FACTORIES = {kind.__name__: kind for kind in BUILT_IN}


def path_of(cls: type) -> str:
    """With no module where the name would not lead back to it, as for a class that a function made."""
    path = f"{cls.__module__}:{cls.__qualname__}"
    return path if find(path) is cls else f":{cls.__name__}"


def find(path: str) -> type | None:
    module, _, qualified = path.partition(":")
    name, is_generic, _ = qualified.partition("[")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type):
        return None
    if is_generic:
        variants: list[type] = type.__subclasses__(found)
        return next((one for one in variants if one.__qualname__ == qualified), None)
    return found


def why_not_found(path: str) -> str:
    module, _, name = path.partition(":")
    if not module:
        return f"{name} is not declared at the top of a module, so only an annotation can name it"
    return f"{name} is not a value class of {module}, or this process has not imported that module"


def _is_subclass(cls: type, module: str, name: str) -> bool:
    """Another thread may be halfway through the module, and then the class has no instance yet."""
    loaded = sys.modules.get(module)
    return loaded is not None and issubclass(cls, vars(loaded).get(name, ()))


def is_model(cls: type) -> bool:
    return _is_subclass(cls, "pydantic.main", "BaseModel")


def has_fields(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or is_model(cls)


def is_text(cls: type) -> bool:
    return issubclass(cls, STORED_AS_TEXT) or _is_subclass(cls, "pydantic.networks", "AnyUrl")


def field_names(cls: Any) -> list[str]:
    return list(cls.model_fields) if is_model(cls) else [field.name for field in dataclasses.fields(cls)]


def attributes(value: Any) -> dict[str, Any]:
    """What a dataclass or model holds beside its fields."""
    cls: Any = type(value)
    declared = cls.model_fields if is_model(cls) else cls.__dataclass_fields__
    own = {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name not in declared and name[:2] != "__" and not isinstance(getattr(cls, name, None), cached_property)
    }
    return own | (value.__pydantic_private__ or {}) if is_model(cls) else own


def assign(value: Any, name: str, item: Any) -> None:
    """Past validators and `frozen`."""
    if name in getattr(type(value), "__private_attributes__", ()):
        value.__pydantic_private__[name] = item
    elif not isinstance(getattr(type(value), name, None), property):
        object.__setattr__(value, name, item)


def is_only_content(value: Any) -> bool:
    """Whether `rebuilt` can make this instance of a built-in type's subclass again."""
    base = _base(type(value))
    try:
        base.__new__(type(value))
        return object.__getstate__(value) is None
    except TypeError:
        return False


def reads_as_dict(value: Mapping[Any, Any]) -> bool:
    """Not so a mapping that ignores case, or has several values for a key."""
    if isinstance(value, dict):
        return all(dict.__getitem__(value, key) is value[key] for key in dict.keys(value))
    return type(value).__module__ in ("builtins", "collections")


def _base(cls: type) -> Any:
    return next((base for base in BUILT_IN if issubclass(cls, base)), None)


def rebuilt(cls: type, content: Any, details: dict[str, Any]) -> Any:
    """None if it is not such a class. A subclass's own constructor is not run: it may convert, or take anything."""
    if is_text(cls) or issubclass(cls, PurePath):
        return cls(str(content))
    if (base := _base(cls)) not in FILLED:
        return base and base.__new__(cls, content)
    made = base.__new__(cls)
    if base is OrderedDict:
        for key, item in content.items():
            OrderedDict.__setitem__(made, key, item)
    elif base is defaultdict:
        base.__init__(made, FACTORIES.get(details.get("factory", "")), content)
    else:
        base.__init__(made, content, *([details.get("maxlen")] if base is deque else []))
    return made
