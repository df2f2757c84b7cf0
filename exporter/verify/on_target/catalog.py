"""The runtimes that a `Target.runtime` can name, and how each is installed. It imports none of them."""

from __future__ import annotations

from typing import NamedTuple

_OPENCV = tuple(f"opencv{part}-python{kind}" for part in ("", "-contrib") for kind in ("-headless", ""))
_ONNXRUNTIME = ("onnxruntime", *(f"onnxruntime-{kind}" for kind in ("gpu", "directml", "openvino", "qnn")))


class TargetRuntime(NamedTuple):
    name: str  # In reports, and of the extra that installs it.
    title: str
    module: str  # In `runtimes`.
    packages: tuple[tuple[str, ...], ...]  # It needs one of each group. The first has its version.
    release: str = ""  # How its version begins.
    loses_shapes: bool = False  # It gives an output's elements, but not always its axes.

    @property
    def how_to_install(self) -> str:
        return f"install it with: pip install 'progopt[{self.name}]'"

    def installed_version(self) -> str | None:
        from importlib import metadata

        found = [
            next((each.version for name in group for each in metadata.distributions(name=name)), None)
            for group in self.packages
        ]
        return found[0] if all(found) and str(found[0]).startswith(self.release) else None


ONNXRUNTIME = TargetRuntime("onnxruntime-optimized", "onnxruntime", "optimized", (_ONNXRUNTIME,))
PADDLE = TargetRuntime("paddle", "Paddle", "predictor", (("paddlepaddle", "paddlepaddle-gpu"),))
RUNTIMES = {
    "onnxruntime": ONNXRUNTIME._replace(title="onnxruntime with its optimizations"),
    "openvino": TargetRuntime("openvino", "OpenVINO", "openvino", (("openvino",),)),
    "opencv": TargetRuntime("opencv", "OpenCV 5", "opencv", (_OPENCV,), release="5."),
    "opencv4": TargetRuntime("opencv4", "OpenCV 4", "opencv", (_OPENCV,), release="4.", loses_shapes=True),
    "ncnn": TargetRuntime("ncnn", "ncnn", "ncnn", (("ncnn",), ("pnnx",)), loses_shapes=True),
    "tract": TargetRuntime("tract", "tract", "tract", (("tract",),)),
}
