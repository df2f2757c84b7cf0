"""Virtual environments: one for progopt, one for its peers, and one that builds the models."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.processes import ENVIRONMENT

ROOT = Path(__file__).resolve().parent.parent
COMMON = ["ml_dtypes==0.6.0", "numpy==2.4.6", "onnx==1.24.0", "onnxruntime==1.32.0", "protobuf==7.37.1"]
PEERS = ["onnxoptimizer==0.4.2", "onnxscript==0.7.2", "onnxsim==0.8.1", "onnxslim==0.1.98"]
EXPORTERS = ["onnx==1.24.0", "onnxscript==0.7.2", "torch==2.13.0", "transformers==5.27.1"]


class Environment:
    """Made if it is missing, and brought to the given requirements."""

    def __init__(self, folder: Path, requirements: list[str]) -> None:
        print(f"Preparing {folder}", flush=True)
        self.python = folder / "bin" / "python"
        self.progopt = folder / "bin" / "progopt"
        if not (folder / "bin" / "pip").exists():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = ["pip", "install", "--quiet", "--disable-pip-version-check", "--compile"]
        subprocess.run([str(self.python), "-m", *install, *requirements], check=True)

    def call(self, function: str, *arguments: Any) -> Any:
        """Run `module.function` of the workers. Paths arrive as strings."""
        command = [str(self.python), "-m", "benchmarks.workers", function, json.dumps(arguments, default=str)]
        output = subprocess.check_output(command, cwd=ROOT, env=ENVIRONMENT, text=True)
        return json.loads(output.splitlines()[-1])


def with_progopt(folder: Path) -> Environment:
    """pip installs a folder anew each time, so this is always the checkout as it stands."""
    return Environment(folder, [*COMMON, str(ROOT)])
