"""Dataclasses for the modules that most runs load, where `@dataclass` would compile up to six methods for each."""

from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, fields
from typing import Any, ClassVar, dataclass_transform


def _values(record: Any) -> dict[str, object]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


class _Dataclass:
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls) -> None:
        if cls.__base__ in _Dataclass.__subclasses__():  # Not a further subclass, which is its author's affair.
            dataclass(init=cls.__base__ is Record, eq=False, repr=False)(cls)

    def __eq__(self, other: object) -> bool:
        return _values(self) == _values(other) if type(other) is type(self) else NotImplemented

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in _values(self).items())})"


@dataclass_transform()
class Record(_Dataclass):
    """A subclass is a dataclass. It has the usual `__init__`, since users may extend one, such as `Report`."""


@dataclass_transform(frozen_default=True)
class FrozenRecord(_Dataclass):
    """A subclass is a dataclass whose fields are set once."""

    def __init__(self, /, *values: object, **named: object) -> None:
        known, own = self.__dataclass_fields__, vars(self)
        given = dict(zip(known, values, strict=False), **named)
        if len(given) < len(values) + len(named) or not named.keys() <= known.keys():
            raise TypeError(f"{type(self).__name__} takes one value for each of: {', '.join(known)}")
        for name, field in known.items():
            if (value := given.get(name, field.default)) is not MISSING:
                own[name] = value
            elif field.default_factory is not MISSING:
                own[name] = field.default_factory()
            else:
                raise TypeError(f"{type(self).__name__} needs a value for '{name}'")

    def __hash__(self) -> int:
        return hash(tuple(_values(self).values()))

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self) or name not in self.__dataclass_fields__:  # A subclass's `__init__` comes here.
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"cannot delete field {name!r}")
