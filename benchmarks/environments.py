"""Virtual environments: one for progopt, one for its peers, and one that builds the models."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.processes import ENVIRONMENT

ROOT = Path(__file__).resolve().parent.parent
COMMON = ["ml_dtypes==0.6.0", "numpy==2.4.6", "onnx==1.24.0", "onnxruntime==1.32.0", "protobuf==7.37.1"]
PEERS = ["onnxoptimizer==0.4.2", "onnxscript==0.7.2", "onnxsim==0.8.1", "onnxslim==0.1.98"]
RUNTIMES = [
    "ncnn==1.0.20261020",
    "opencv-python-headless==5.1.0.95",
    "openvino==2026.5.1",
    "pnnx==20261020",
    "tract==0.23.9",
]
OPENCV_4 = "opencv-python-headless==4.12.0.88"
EXPORTERS = [
    "onnx==1.24.0",
    "onnxruntime==1.32.0",
    "onnxscript==0.7.2",
    "scikit-image==0.26.0",
    "torch==2.13.0",
    "transformers==5.27.1",
]


class Environment:
    """Made if it is missing, and brought to the given requirements."""

    def __init__(self, folder: Path, requirements: list[str]) -> None:
        print(f"Preparing {folder}", flush=True)
        self.python = folder / "bin" / "python"
        self.progopt = folder / "bin" / "progopt"
        if not (folder / "bin" / "pip").exists():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        self.install(*requirements)

    def install(self, *words: str) -> None:
        pip = ["pip", "install", "--quiet", "--disable-pip-version-check", "--compile"]
        subprocess.run([str(self.python), "-m", *pip, *words], check=True)

    def command(self, function: str, *arguments: Any) -> list[str]:
        """Runs `module.function` of the workers, in any folder. Paths arrive as strings."""
        worker = [str(self.python), "-m", "benchmarks.workers", function, json.dumps(arguments, default=str)]
        return ["env", f"PYTHONPATH={ROOT}", *worker]

    def call(self, function: str, *arguments: Any) -> Any:
        output = subprocess.check_output(self.command(function, *arguments), env=ENVIRONMENT, text=True)
        return json.loads(output.splitlines()[-1])


def source_digest() -> str:
    """Tells one state of progopt's code from another, so that a run never mixes them."""
    files = sorted(path for name in ("cli", "exporter", "optimizers", "src") for path in (ROOT / name).glob("**/*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]
