"""Splits never leak, and depend on the seed alone."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidbench.data.records import Dataset, Record
from vidbench.data.splits import assign_splits, restore_splits
from vidbench.training.dataset import split_dataset
from vidbench.training.settings import TrainingSettings

videos = st.lists(st.tuples(st.none() | st.sampled_from("pqrstuvw"), st.sampled_from("abc")), min_size=1, max_size=40)


def dataset_of(groups_and_labels):
    records = [Record(str(n), group=group, labels=(label,)) for n, (group, label) in enumerate(groups_and_labels)]
    return Dataset("made up", records)


@given(videos, st.integers(0, 99))
def test_every_video_and_group_is_in_one_split(listed, seed):
    split = assign_splits(dataset_of(listed), seed=seed)
    assert len(split.records) == len(listed) and split.split("train")
    grouped = [record for record in split.records if record.group]
    assert len({(record.group, record.split) for record in grouped}) == len({record.group for record in grouped})


@given(videos, st.randoms(use_true_random=False))
def test_the_order_of_the_file_does_not_matter(listed, random):
    dataset = dataset_of(listed)
    shuffled = Dataset("made up", random.sample(dataset.records, len(listed)))
    assert assign_splits(shuffled).records == assign_splits(dataset).records


def test_a_recorded_split_survives_new_videos():
    recorded = assign_splits(dataset_of([(None, "a")] * 50), seed=3).split_ids()
    assert recorded != assign_splits(dataset_of([(None, "a")] * 50), seed=4).split_ids()
    assert restore_splits(dataset_of([(None, "a")] * 70), recorded).split_ids() == recorded


@pytest.mark.parametrize(
    ("labelled", "unlabelled", "trained_on", "reported"),
    [
        (["train", "test"], [], "train", "test"),
        (["validation", "test"], [], "validation", "test"),
        (["train", "validation"], ["test"], "train", "validation"),
    ],
)
def test_checkpoints_are_never_chosen_on_the_reported_set(labelled, unlabelled, trained_on, reported):
    records = [
        Record(f"{split} {number}", split=split, labels=("a",) * (split in labelled))
        for split in labelled + unlabelled
        for number in range(20)
    ]
    ids = assign_splits(Dataset("made up", records)).split_ids()
    origins = {name: ({video.split()[0] for video in ids[name]}, len(ids[name])) for name in ids}
    assert origins == {"train": ({trained_on}, 18), "validation": ({trained_on}, 2), "test": ({reported}, 20)}


def test_a_renamed_copy_is_not_trained_on_unless_the_run_has_begun_with_it(tmp_path):
    files = {"dive": ("test", "same"), "dive (1)": ("train", "same"), "swim": ("train", "other")}
    for name, (_, content) in files.items():
        (tmp_path / name).write_text(content)
    stated = Dataset("pool", [Record(name, tmp_path / name, split) for name, (split, _) in files.items()])

    def train_ids(run_dir):
        return split_dataset(stated, TrainingSettings(run_dir=run_dir, validation_fraction=0)).split_ids()["train"]

    assert train_ids(tmp_path / "new") == ["swim"]
    begun = shutil.copytree(Path(__file__).parent / "format_1/vctn", tmp_path / "begun")
    (begun / "splits.json").write_text(json.dumps(stated.split_ids()))
    assert train_ids(begun) == ["dive (1)", "swim"]
