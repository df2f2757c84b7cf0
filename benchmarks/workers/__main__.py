"""Call one function and print its result as the last line: `python -m benchmarks.workers MODULE.FUNCTION JSON`."""

import importlib
import json
import sys

module, function = sys.argv[1].rsplit(".", 1)
result = getattr(importlib.import_module(f"benchmarks.workers.{module}"), function)(*json.loads(sys.argv[2]))
print(f"\n{json.dumps(result)}")
