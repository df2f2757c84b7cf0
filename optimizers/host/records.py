"""Dataclasses for the modules that most runs load. `@dataclass` compiles up to six methods for each; these, one."""

from dataclasses import Field, FrozenInstanceError, dataclass, fields
from typing import Any, ClassVar, dataclass_transform


def _values(record: Any) -> dict[str, object]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


class _Dataclass:
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls) -> None:
        if cls.__base__ in _Dataclass.__subclasses__():  # Not a further subclass, which is its author's affair.
            dataclass(eq=False, repr=False)(cls)

    def __eq__(self, other: object) -> bool:
        return _values(self) == _values(other) if type(other) is type(self) else NotImplemented

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in _values(self).items())})"


@dataclass_transform()
class Record(_Dataclass):
    """A subclass is a dataclass."""


@dataclass_transform(frozen_default=True)
class FrozenRecord(_Dataclass):
    """A subclass is a dataclass whose fields are set once."""

    def __hash__(self) -> int:
        return hash(tuple(_values(self).values()))

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self) or name not in self.__dataclass_fields__:
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"cannot delete field {name!r}")
