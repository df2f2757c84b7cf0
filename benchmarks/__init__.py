"""progopt beside its peers, and at scale: `python3 -m benchmarks --help`. Only `workers` imports packages."""
