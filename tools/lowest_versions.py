"""Print pip constraints that hold each dependency at the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]

for requirement in PROJECT["dependencies"]:
    floor = re.match(r"([\w-]+)>=([\d.]+)", requirement)
    assert floor, f"{requirement} declares no lowest version"
    print(f"{floor[1]}=={floor[2]}")
