import re
from pathlib import Path

import pytest

from tests.cli.support import scratch_registry

PAGE = Path(__file__).parent.parent / "docs" / "architecture.md"


def test_the_example_rule_passes_its_example_test():
    rule, test = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    names = {"__name__": "example"}
    with scratch_registry():
        exec(rule + test, names)
        [mark] = names["test_fuse_softsign"].pytestmark
        for row in mark.args[1]:
            names["test_fuse_softsign"](row)
        assert len(mark.args[1]) == 3
        with pytest.raises(ValueError, match="two rules are named 'fuse-softsign'"):
            exec(rule, names)
