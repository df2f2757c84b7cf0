"""Measure progopt beside its peers and at scale, and judge it against its targets.

Rows that WORK/results.json already holds are kept. Once every target has a figure, docs/benchmarks.md is rewritten.
The exit code is 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path

from benchmarks import corpus, environments, page, scale, tables
from benchmarks.environments import Environment
from benchmarks.results import Results
from benchmarks.targets import targets

PARTS = ["help", "corpus", "latency", "large", "growth"]
PAGE = environments.ROOT / "docs/benchmarks.md"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python3 -m benchmarks", description=__doc__)

    def folder(flag: str, meaning: str, *, required: bool = False) -> None:
        parser.add_argument(
            flag, type=lambda text: Path(text).absolute(), metavar="DIR", help=meaning, required=required
        )

    def some(flag: str, choices: list[str], default: list[str] | None = None) -> None:
        meaning = f"any of {', '.join(choices)}; default: {', '.join(default or ['all'])}"
        parser.add_argument(flag, nargs="*", choices=choices, default=default or choices, metavar="NAME", help=meaning)

    folder("--work", "for environments, models and results; it needs 35 GB", required=True)
    folder("--corpus", "the models, built where missing; default: WORK/corpus")
    folder("--peers-env", "the peers' virtual environment; default: WORK/peers")
    folder("--torch-env", "the virtual environment that builds models; default: WORK/torch")
    some("--parts", PARTS)
    some("--models", corpus.MODELS)
    some("--tools", corpus.TOOLS)
    some("--latency-tools", corpus.TOOLS, ["progopt"])
    some("--cases", [*scale.LARGE, *scale.GROWTH])
    parser.add_argument("--again", action="store_true", help="measure the selected rows even if they are saved")
    return parser.parse_args()


def sources(options: argparse.Namespace) -> list[Path]:
    folder = options.corpus or options.work / "corpus"
    if missing := [model for model in options.models if not (folder / model).exists()]:
        builder = Environment(options.torch_env or options.work / "torch", environments.EXPORTERS)
        for model in missing:
            print(f"Building {model}", flush=True)
            builder.call("models.build", model, folder)
    return [folder / model / "model.onnx" for model in options.models]


def run(options: argparse.Namespace, results: Results) -> None:
    work, parts = options.work, options.parts
    ours, peers = environments.with_progopt(work / "progopt"), options.peers_env or work / "peers"
    tools = options.tools if "corpus" in parts else []
    timed = options.latency_tools if "latency" in parts else []
    if {*tools, *timed} & {*corpus.PEERS}:
        Environment(peers, [*environments.COMMON, *environments.PEERS])
    models = sources(options) if tools or timed else []
    results.add("machine", page.machine())
    if "help" in parts:
        corpus.run_help(ours, work, results)
    for source in models:
        corpus.run_tools(source, tools, ours, peers, work, results)
        for tool in timed:
            corpus.run_latency(source, tool, ours, peers, work, results)
    for case in options.cases:
        if case in scale.LARGE and "large" in parts:
            scale.run_large(case, ours, work, results)
        if case in scale.GROWTH and "growth" in parts:
            scale.run_growth(case, ours, work, results)


def main() -> int:
    options = parse()
    options.work.mkdir(parents=True, exist_ok=True)
    results = Results(options.work / "results.json", again=options.again)
    if options.parts:
        run(options, results)
    print(f"\n{tables.render(results.rows)}\n")
    verdicts = [target.cells()[-1] for target in targets(results.rows)]
    if "not run" not in verdicts:
        page.write(PAGE, results.rows)
        print(f"Wrote {PAGE}")
    return int("FAIL" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
