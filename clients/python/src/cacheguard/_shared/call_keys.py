"""The key of a call: the same in every process, however the arguments were passed."""

import dataclasses
import datetime
import enum
import hashlib
import inspect
import re
import string
import weakref
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping, MutableMapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

KeyOf = str | Callable[..., str]

_LONGEST_ARGUMENTS = 200
_LITERALS = (type(None), int, float, bytes, Decimal, UUID, PurePath, datetime.timedelta)

#: For each function that is cached under its name, the wrapping of it that was given.
_cached_as: MutableMapping[object, Callable[[], object]] = weakref.WeakKeyDictionary()


def key_maker(function: Callable[..., Any], key: KeyOf | None) -> Callable[..., str]:
    if callable(key):
        return key
    signature = inspect.signature(function)
    spell = _by_name(function) if key is None else _by_template(key, signature)

    def key_of(*args: Any, **kwargs: Any) -> str:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        return spell(call.arguments)

    return key_of


def _by_template(template: str, signature: inspect.Signature) -> Callable[[Mapping[str, Any]], str]:
    for _, field, _, _ in string.Formatter().parse(template):
        if field is not None and re.split(r"[.\[]", field)[0] not in signature.parameters:
            raise ValueError(
                f"the key {template!r} has {{{field}}}, which is not a parameter. "
                "Write a hash tag with double braces"
            )
    return template.format_map


def _by_name(function: Callable[..., Any]) -> Callable[[Mapping[str, Any]], str]:
    if not _is_named_uniquely(function):
        raise TypeError(f"{function!r} has no name that is its alone, so give it a key template")
    name = f"{function.__module__}.{function.__qualname__}"

    def spell(arguments: Mapping[str, Any]) -> str:
        text = ",".join(_spelled(value, parameter) for parameter, value in arguments.items())
        # In a cluster, braces would put unrelated keys in one slot.
        if len(text) > _LONGEST_ARGUMENTS or "{" in text:
            text = "#" + hashlib.sha256(text.encode()).hexdigest()
        return f"{name}:{text}"

    return spell


def _is_named_uniquely(function: Callable[..., Any]) -> bool:
    """Closures, bound methods and wrappings of one function share a name, and differ in state."""
    original = inspect.unwrap(function, stop=inspect.ismethod)
    if not inspect.isfunction(original) or original.__name__ == "<lambda>":
        return False
    # A method that calls super() captures only its class.
    if set(original.__code__.co_freevars) - {"__class__"}:
        return False
    return _cached_as.setdefault(original, weakref.ref(function))() is function


def _spelled(value: object, parameter: str) -> str:
    """Only types whose text says all that there is to their value."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__qualname__}.{value.name or value.value}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return type(value).__qualname__ + _spelled(fields, parameter)
    if isinstance(value, _LITERALS):
        return repr(value)
    if getattr(value, "__dict__", None):
        raise _refusal(value, parameter)
    if isinstance(value, str):
        return str.__repr__(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, tuple | list):
        kind = "" if type(value) in (tuple, list) else type(value).__qualname__
        return f"{kind}[{','.join(_spelled(each, parameter) for each in value)}]"
    if isinstance(value, set | frozenset):
        return f"set[{','.join(sorted(_spelled(each, parameter) for each in value))}]"
    if type(value) is OrderedDict:
        return "ordered" + _spelled(list(value.items()), parameter)
    # Another mapping, such as a query string's, may have more values than `items` gives.
    if isinstance(value, dict) and type(value) in (dict, defaultdict, Counter):
        return f"map[{','.join(sorted(_spelled(pair, parameter) for pair in value.items()))}]"
    raise _refusal(value, parameter)


def _refusal(value: object, parameter: str) -> TypeError:
    return TypeError(
        f"{parameter} holds a {type(value).__name__}, which can't be part of a key. "
        'Name the arguments that matter in a template, such as cached("goods:{id}")'
    )
