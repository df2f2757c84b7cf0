"""The work folder: environments and models, each built when it is first needed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks import environments
from benchmarks.catalog import CORPUS, QUANTIZERS, ZOO
from benchmarks.environments import COMMON, EXPORTERS, PEERS, ROOT, Environment
from benchmarks.processes import Command

RESULT = "model.onnx"


@dataclass
class Workshop:
    work: Path
    torch_env: Path

    @cached_property
    def ours(self) -> Environment:
        """pip installs a folder anew each time, so this is always the checkout as it stands."""
        return Environment(self.work / "progopt", [*COMMON, str(ROOT)])

    @cached_property
    def peers(self) -> Environment:
        peers = Environment(self.work / "peers", [*COMMON, *PEERS])
        # The runtimes need only numpy. What else they ask for is PyTorch, a downloader and telemetry.
        peers.install("--no-deps", *environments.RUNTIMES)
        if not (apart := self.work / "peers/opencv4").exists():  # It has the package name of OpenCV 5.
            peers.install("--no-deps", "--target", str(apart), environments.OPENCV_4)
        return peers

    @cached_property
    def exporters(self) -> Environment:
        return Environment(self.torch_env, EXPORTERS)

    def source(self, model: str) -> Path:
        return self.work / "models" / model / RESULT

    def build(self, models: list[str]) -> None:
        """All that a run on these models needs, so that nothing is built between two timings."""
        print(f"progopt is {self.ours.progopt}, and the peers run in {self.peers.python}", flush=True)
        for worker, group in (("models.build", CORPUS), ("zoo.recipes.build", ZOO)):
            if missing := [model for model in models if model in group and not self.source(model).exists()]:
                print("Building", *missing, flush=True)
                self.exporters.call(worker, missing, self.work / "models")
        quantized = [self.source(model) for model in models if model in QUANTIZERS]
        if bare := [source for source in quantized if not source.with_name("test_3.npz").exists()]:
            self.exporters.call("realistic.write", bare)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            yield Path(folder)

    def export(self, source: Path, *flags: str | Path) -> Command:
        return [self.ours.progopt, "export", source, "-o", RESULT, *flags]

    def peer(self, tool: str, source: Path, *flags: str) -> Command:
        if tool in ("onnxsim", "onnxslim"):
            return [self.peers.python, "-m", tool, source, RESULT, *flags]
        return [self.peers.python, ROOT / "benchmarks/workers/peers.py", tool, source, RESULT]
