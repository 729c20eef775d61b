"""The localizer's test mAP on a dataset with timed segments, over seeds, and with its training labels shuffled.

python benchmarks/localizer_accuracy.py DATA
python benchmarks/localizer_accuracy.py DATA --seeds 1 --no-shuffled preset=paper-thumos14 epochs=30
"""

import argparse
import random
import statistics
import tempfile
from dataclasses import replace

from timing import cpu_seconds

from vidbench.data.records import Dataset
from vidbench.methods.localizer.settings import LocalizerSettings
from vidbench.methods.localizer.train import train
from vidbench.training.dataset import prepare_dataset


def with_shuffled_labels(dataset: Dataset, seed: int) -> Dataset:
    """Each training video gets another's labels, and loses its segments."""
    records = dataset.split("train")
    labels = random.Random(seed).sample([record.labels for record in records], len(records))
    shuffled = [replace(record, labels=other, segments=()) for record, other in zip(records, labels, strict=True)]
    return replace(dataset, records=shuffled + dataset.split("validation") + dataset.split("test"))


def measure(name: str, given: dict, *, shuffled: bool = False) -> float:
    """Train, print a row of the table, and return the average mAP."""
    with tempfile.TemporaryDirectory() as folder:
        settings, start = LocalizerSettings(run_dir=folder, **given), cpu_seconds()
        dataset = with_shuffled_labels(prepare_dataset(settings, "untrimmed"), settings.seed) if shuffled else None
        metrics = train(settings, dataset).metrics
    scores = [metrics["test"]["average_mAP"], metrics["test"]["mAP@0.5"], metrics["baseline"]["average_mAP"]]
    print(f"| {name} |", " | ".join(f"{100 * x:.1f}" for x in scores), f"| {cpu_seconds() - start:.0f} |", flush=True)
    return scores[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("settings", nargs="*", help="name=value")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shuffled", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_intermixed_args()
    given = {"data": arguments.data, **dict(setting.split("=", 1) for setting in arguments.settings)}

    print("| run | average mAP | mAP at 0.5 | baseline | CPU s |\n| --- | --- | --- | --- | --- |")
    for name, shuffled in [("true labels", False), ("shuffled labels", True)][: 1 + arguments.shuffled]:
        seeds = range(arguments.seeds)
        scores = [measure(f"{name}, seed {seed}", given | {"seed": seed}, shuffled=shuffled) for seed in seeds]
        print(f"| {name}, mean | {100 * statistics.fmean(scores):.1f} | | | |")
