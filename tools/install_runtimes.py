"""Install the runtime of every target into this environment, for the tests."""

import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    # They need only numpy. What else they ask for is PyTorch, a downloader and telemetry.
    pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check", "--no-deps"]
    together = [package for extra in ("openvino", "opencv", "ncnn", "tract") for package in extras[extra]]
    # OpenCV 4 has the name of OpenCV 5, so it goes into a folder of its own, which its tests put on the path.
    apart = ["--upgrade", "--target", str(Path(sys.prefix, "opencv4")), *extras["opencv4"]]
    return subprocess.call([*pip, *together]) or subprocess.call([*pip, *apart])


if __name__ == "__main__":
    sys.exit(main())
