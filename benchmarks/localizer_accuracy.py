"""The localizer's test mAP on a dataset with timed segments, over seeds, and with its labels shuffled.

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

SHUFFLED = {"true labels": (), "training shuffled": ("train",), "validation shuffled too": ("train", "validation")}


def with_shuffled_labels(dataset: Dataset, splits: tuple[str, ...], seed: int) -> Dataset:
    """Each video in `splits` gets the labels of another in its split, and loses its segments."""
    records = [record for record in dataset.records if record.split not in splits]
    for own in map(dataset.split, splits):
        others = random.Random(seed).sample(own, len(own))
        records += [
            replace(record, labels=other.labels, segments=()) for record, other in zip(own, others, strict=True)
        ]
    return replace(dataset, records=records)


def measure(name: str, given: dict) -> float:
    """Train with the labels called `name`, print a row of the table, and return the average mAP."""
    with tempfile.TemporaryDirectory() as folder:
        settings, start = LocalizerSettings(run_dir=folder, **given), cpu_seconds()
        dataset = with_shuffled_labels(prepare_dataset(settings, "untrimmed"), SHUFFLED[name], settings.seed)
        metrics = train(settings, dataset).metrics
    scores = [metrics["test"]["average_mAP"], metrics["test"]["mAP@0.5"], metrics["baseline"]["average_mAP"]]
    cells = [f"{name}, seed {settings.seed}", *(f"{100 * x:.1f}" for x in scores), f"{cpu_seconds() - start:.0f}"]
    print("|", " | ".join(cells), "|", flush=True)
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
    for name in SHUFFLED if arguments.shuffled else ["true labels"]:
        scores = [measure(name, given | {"seed": seed}) for seed in range(arguments.seeds)]
        print(f"| {name}, mean | {100 * statistics.fmean(scores):.1f} | | | |")
