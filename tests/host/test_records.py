import dataclasses
import pickle

import pytest

from progopt.optimizers.host.records import FrozenRecord, Record


class Size(FrozenRecord):
    name: str
    count: int = 1


class Twin(FrozenRecord):
    name: str
    count: int = 1


class Log(Record):
    sizes: list[Size] = dataclasses.field(default_factory=list)


def test_a_record_is_a_dataclass():
    log = Log([dataclasses.replace(Size("a"), count=2)])
    assert dataclasses.asdict(log) == {"sizes": [{"name": "a", "count": 2}]}
    assert repr(log) == "Log(sizes=[Size(name='a', count=2)])"
    assert pickle.loads(pickle.dumps(log)) == log


def test_records_are_equal_by_type_and_fields():
    assert len({Size("a"), Size("a", 1), Size("a", 2), Size("b"), Twin("a")}) == 4
    assert Size("a") != Twin("a")
    assert Log() != Log([Size("a")])


def test_only_a_plain_record_can_change():
    log, size = Log(), Size("a")
    log.sizes = [size]
    for name in ("count", "another"):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(size, name, 2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        del size.count
    with pytest.raises(TypeError, match="unhashable"):
        hash(log)
    assert log == Log([Size("a", 1)])


def test_a_user_may_extend_a_record_as_any_dataclass():
    @dataclasses.dataclass
    class Tagged(Log):
        tags: list[str] = dataclasses.field(default_factory=list)

    assert dataclasses.asdict(Tagged()) == {"sizes": [], "tags": []}


def test_fields_are_given_by_position_or_name_and_defaults_are_not_shared():
    assert vars(Size(count=2, name="a")) == vars(Size("a", count=2)) == {"name": "a", "count": 2}
    assert Log().sizes is not Log().sizes


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), (("a", 1, 2), {}), (("a",), {"name": "b"}), (("a",), {"cuont": 2})]
)
def test_a_missing_extra_repeated_or_unknown_field_is_refused(values, named):
    with pytest.raises(TypeError, match="Size"):
        Size(*values, **named)


def test_a_subclass_keeps_its_own_fields_and_sees_each_assignment():
    @dataclasses.dataclass(init=False)
    class Watched(Log):
        assigned: tuple = ()

        def __init__(self):
            self.assigned = ("first",)
            super().__init__()

        def __setattr__(self, name, value):
            vars(self).update({"assigned": (*self.assigned, name), name: value})

    assert Watched().assigned == ("first", "sizes")
