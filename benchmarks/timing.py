"""What the benchmarks share: a fair stopwatch, a table of ratios, and the folder of real data.

Import this module before numpy or torch, so that they start with one thread.
"""

import os
import resource
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
    os.environ[variable] = "1"


def data_folder() -> Path:
    """The folder of real videos and annotations, which cannot be shipped with the project."""
    folder = os.environ.get("VIDBENCH_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        sys.exit("Set VIDBENCH_TEST_DATA to the folder of real videos and annotations.")
    return Path(folder).resolve()


def cpu_seconds() -> float:
    """User and system time so far, of every thread of this process and of its children that have ended."""
    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def compare(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 5,
    warm_up: bool = True,
    clock: Callable[[], float] = cpu_seconds,
) -> dict[str, float]:
    """The median CPU seconds of a call to each contender.

    They take turns, and each round starts with the next one, so that a busy machine slows them all alike.
    """
    names = list(contenders)
    if warm_up:
        for run in contenders.values():
            run()
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            start = clock()
            contenders[name]()
            seconds[name].append(clock() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def print_rows(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a Markdown table."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}\n")
    for line in [header, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(map(str.ljust, line, widths)), "|", flush=True)


def print_table(title: str, rows: Mapping[str, Mapping[str, float]], baseline: str) -> None:
    """Print a Markdown table of `compare`'s results, a case a row: milliseconds, and the speed-up over `baseline`."""

    def cell(seconds: Mapping[str, float], name: str) -> str:
        if name not in seconds:
            return ""
        milliseconds = seconds[name] * 1000
        time = f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"
        return time if name == baseline else f"{time} ({seconds[baseline] / seconds[name]:.1f}x)"

    names = list(dict.fromkeys(name for seconds in rows.values() for name in seconds))
    cells = [[case, *(cell(seconds, name) for name in names)] for case, seconds in rows.items()]
    print_rows(title, ["CPU ms", *names], cells)
