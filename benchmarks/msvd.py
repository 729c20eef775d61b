"""MSVD's captions and ImageNet features, as the caption benchmarks use them."""

from dataclasses import replace
from pathlib import Path

from timing import data_folder

from vidbench.data.load import load_truth
from vidbench.data.records import Dataset, Record


def msvd_file(name: str) -> Path:
    return data_folder() / "msvd" / name


def msvd_records(*parts: str) -> list[Record]:
    """The videos of the official "train", "val" or "test" lists."""
    return [record for part in parts for record in load_truth([msvd_file(f"captions/sents_{part}_lc_nopunc.txt")])]


def msvd770() -> Dataset:
    """The 770 videos that have features: vid1201 to 1740 for training, 60 for validation, and 170 for the test."""

    def split(record: Record) -> str:
        number = int(record.id.removeprefix("vid"))
        return "train" if number <= 1740 else "validation" if number <= 1800 else "test"

    return Dataset("msvd770", [replace(record, split=split(record)) for record in msvd_records("val", "test")])
