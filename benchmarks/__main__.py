"""Build what is missing, measure progopt beside its peers and at scale, and judge it against its targets.

A run belongs to one state of progopt's source, and a second call measures only what the run still lacks. Once every
target has a figure, docs/benchmarks.md and the README's figures are rewritten. A missed target is exit 1.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import corpus, page, quantization, reach, scale, tables
from benchmarks.catalog import CORPUS, QUANTIZERS, ZOO
from benchmarks.environments import ROOT, source_digest
from benchmarks.results import Results, Rows
from benchmarks.targets import targets
from benchmarks.workshop import Workshop


class Part(NamedTuple):
    subjects: Collection[str]
    measure: Callable[[Workshop, str], Rows]
    is_timed: bool = True


PARTS = {
    "start": Part(["help"], corpus.start_up),
    "corpus": Part(CORPUS, corpus.timed),
    "zoo": Part(ZOO, corpus.counted, is_timed=False),
    "reach": Part(ZOO, reach.run, is_timed=False),
    "quantization": Part(QUANTIZERS, quantization.run),
    "growth": Part(scale.GROWTH, scale.run_growth),
    "large": Part(scale.LARGE, scale.run_large),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python3 -m benchmarks", description=__doc__)

    def some(flag: str, choices: list[str]) -> None:
        meaning = f"any of {', '.join(choices)}; default: all"
        parser.add_argument(flag, nargs="*", choices=choices, default=choices, metavar="NAME", help=meaning)

    parser.add_argument("--work", type=Path, default=ROOT.parent / "progopt-bench", help="default: ../progopt-bench")
    parser.add_argument("--torch-env", type=Path, help="the environment that builds models; default: WORK/torch")
    some("--parts", list(PARTS))
    some("--only", list(dict.fromkeys(subject for part in PARTS.values() for subject in part.subjects)))
    parser.add_argument("--build", action="store_true", help="build what the selection needs, and measure nothing")
    parser.add_argument("--again", action="store_true", help="measure the selection even where the run has it")
    parser.add_argument("--publish", action="store_true", help="write the pages even if some targets were not run")
    return parser.parse_args()


def run(shop: Workshop, selection: dict[str, list[str]], results: Results) -> None:
    results.add("machine", {"this": page.machine()})
    for name, subjects in selection.items():
        part, start = PARTS[name], time.monotonic()
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            each = map if part.is_timed else pool.map
            for subject, rows in zip(subjects, each(partial(part.measure, shop), subjects), strict=True):
                results.add(f"{name}/{subject}", rows)
                print(f"{name}: {subject} done after {time.monotonic() - start:.0f} s", flush=True)


def main() -> int:
    options = parse()
    work = options.work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    shop = Workshop(work, (options.torch_env or work / "torch").absolute())
    results = Results(work / f"results-{source_digest()}.json", again=options.again or options.build)
    selection = {
        name: [
            subject
            for subject in PARTS[name].subjects
            if subject in options.only and results.lacks(f"{name}/{subject}")
        ]
        for name in options.parts
    }
    if subjects := sorted({subject for chosen in selection.values() for subject in chosen}):
        shop.build(subjects)
        if options.build:
            return 0
        run(shop, selection, results)
    print(f"\n{tables.render(results.rows)}\n\nThe rows are in {results.path}")
    verdicts = [target.cells()[-1] for target in targets(results.rows)]
    if results.rows and (options.publish or "not run" not in verdicts):
        page.write(ROOT, results.rows)
        print("Wrote docs/benchmarks.md and README.md")
    return int("FAIL" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
