"""Sound files with faults put in at random. A reader gives sound values or one of our errors, and nothing else.

VIDBENCH_FUZZ=2000 tries that many faults on each file.
"""

import contextlib
import copy
import io
import json
import math
import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st
from jobs import METHODS

from vidbench.core.errors import DataError, VidbenchError
from vidbench.data.load import load_dataset
from vidbench.data.records import Record
from vidbench.data.splits import assign_splits
from vidbench.features.load import features_for, open_features
from vidbench.methods.load import load_model
from vidbench.metrics.caption_files import read_captions
from vidbench.metrics.dense_files import read_cues
from vidbench.metrics.detection_files import read_detections
from vidbench.training.runs import Run

KEPT = Path(__file__).parent / "format_1"
fuzzed = settings(max_examples=int(os.environ.get("VIDBENCH_FUZZ", "15")), phases=[Phase.generate])

ODD_VALUES = [
    None,
    True,
    0,
    -1,
    3,
    0.5,
    10**400,
    1e308,
    math.nan,
    -math.inf,
    "",
    " ",
    "a",
    "1e999",
    "\0",
    "\ud800",
    "../x",
]
ODD_VALUES += ["x" * 5000, "²", [], {}, [[]], [None], [1], ["a"], [2, 1], {"a": {}}, json.loads("[" * 90 + "]" * 90)]
ODD_TEXT = [*'\0\n\r\t ",;:|/.-[]{}', "nan", "1e999", "9" * 5000, "1:99:x", "²", "\ufeff", "..", "//", "train", "video"]


def places(value):
    """Each container within `value`, once with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def with_odd_value(rng, content):
    document = [json.loads(content)]
    container, key = rng.choice(list(places(document)))
    if container is document or rng.random() < 0.8:
        container[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    else:
        moved = container.pop(key)
        if isinstance(container, dict) and rng.random() < 0.5:
            container[rng.choice([each for each in ODD_VALUES if isinstance(each, str)])] = moved
    return json.dumps(document[0]).encode()


def with_odd_bytes(rng, content):
    start = rng.randrange(len(content) + 1)
    inserted, removed = rng.choice(
        [(rng.randbytes(1), 1), (rng.choice(ODD_TEXT).encode(), rng.randrange(4)), (b"", rng.randrange(20))]
    )
    return content[:start] + inserted + content[start + removed :] * (rng.random() < 0.9)


def with_odd_member(rng, content):
    """A fault inside one member of an archive, whose checksums are then right."""
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
        chosen = rng.choice(old.namelist())
        for name in old.namelist():
            new.writestr(name, with_odd_bytes(rng, old.read(name)) if name == chosen else old.read(name))
    return result.getvalue()


def spoil(rng, file):
    aware = {".json": with_odd_value, ".npz": with_odd_member, ".xlsx": with_odd_member}.get(file.suffix)
    fault, content = aware if aware and rng.random() < 0.8 else with_odd_bytes, file.read_bytes()
    for _ in range(rng.randint(1, 2)):
        content = fault(rng, content)
    note(f"The file became {content[:2000]!r}")
    file.write_bytes(content)


def fuzz(folder, name, read):
    """`read` must take `folder` as it is, and then copies of it in which the file called `name` is spoilt."""
    read(folder)

    @fuzzed
    @given(st.randoms(use_true_random=True))
    def check(rng):
        with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(VidbenchError):
            spoil(rng, (spoilt := shutil.copytree(folder, Path(scratch, "data"))) / name)
            read(spoilt)

    check()


def write(file, content):
    if file.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for line in content.splitlines():
            book.active.append([int(cell) if cell.isdigit() else cell for cell in line.split(",")])
        book.save(file)
    else:
        file.write_text(content if isinstance(content, str) else json.dumps(content))


TABLE = "video,split,label,start,end,caption,duration\na.mp4,train,dive,1,0:02.5,he dives,9\nb,test,run,3,4,no,9\n"
ANNOTATIONS = {
    "table.csv": TABLE,
    "table.xlsx": TABLE,
    "table.jsonl": '{"video": "a", "label": ["x", "y"], "group": 1}\n{"video": 2, "start": 1, "end": 2, "label": "x"}',
    "table.json": [{"video": "a", "label": ["dive"], "split": "train"}, {"video": "b", "caption": "he runs"}],
    "kinetics.csv": "label,youtube_id,time_start,time_end,split\ndive,abcdefghijk,1,11,train\nrun,b,0,10,val\n",
    "msvd.csv": "VideoID,Start,End,Source,Language,Description\nabcdefghijk,1,9,clean,English,A man dives.\n",
    "sents_train.txt": "vid1\ta man dives\nvid2\the runs\n",
    "trainlist01.txt": "Dive/v_Dive_g01_c01.avi 1\nRun/v_Run_g02_c01.avi 2\n",
    "train_list.txt": "dive/a.mp4 0\nrun/b.mp4 1\n",
    "Diving_test.txt": "video_test_0000001 1.5 2.5\nvideo_test_0000002 3.0 4.0\n",
    "activitynet.json": {
        "database": {"a": {"subset": "training", "duration": 9, "annotations": [{"segment": [1, 2], "label": "dive"}]}}
    },
    "val_1.json": {"v_a": {"duration": 9, "timestamps": [[1, 2], [3, 4]], "sentences": ["a man dives", "he swims"]}},
    "msrvtt.json": {
        "videos": [{"video_id": "video1", "split": "train", "url": "u"}],
        "sentences": [{"video_id": "video1", "caption": "a man dives"}],
    },
    "coco.json": {"images": [{"id": 1, "file_name": "a.mp4"}], "annotations": [{"image_id": 1, "caption": "he dives"}]},
    "mlds.json": [{"id": "a.avi", "caption": ["a man dives"]}, {"id": "b.avi", "caption": ["he runs"]}],
}


@pytest.mark.parametrize("name", ANNOTATIONS)
def test_annotations(tmp_path, name):
    def read(folder):
        dataset = load_dataset(folder / name)
        spans = [span for record in dataset.records for span in (*record.segments, *record.events)]
        assert all(math.isfinite(span.start) and math.isfinite(span.end) for span in spans)
        assert len({record.id for record in dataset.records}) == len(dataset.records) > 0
        assert {label for record in dataset.records for label in record.labels} <= set(dataset.classes)
        with contextlib.suppress(DataError):  # there may be too few videos to split
            assign_splits(dataset, seed=0)

    write(tmp_path / name, ANNOTATIONS[name])
    fuzz(tmp_path, name, read)


def check_detections(file):
    found = read_detections(file).detections
    assert np.isfinite(found.scores).all() and np.isfinite(found.segments).all()


def check_cues(file):
    assert all(math.isfinite(cue.start) and math.isfinite(cue.end) for cues in read_cues(file).values() for cue in cues)


def check_captions(file):
    assert all(isinstance(caption, str) for caption in read_captions(file).values())


SCORED = "video,start,end,label,caption,score\na,1,2,dive,a man dives,0.9\nb,3,4,run,he runs,0.1\n"
PREDICTIONS = {
    "detections.json": ({"results": {"a": [{"label": "dive", "score": 0.9, "segment": [1, 2]}]}}, check_detections),
    "detections.csv": (SCORED, check_detections),
    "cues.json": ({"results": {"a": [{"sentence": "he dives", "score": 0.9, "timestamp": [1, 2]}]}}, check_cues),
    "cues.csv": (SCORED, check_cues),
    "captions.json": ([{"image_id": "a", "caption": "he dives"}, {"image_id": 2, "caption": "no"}], check_captions),
    "captions.csv": (SCORED, check_captions),
}


@pytest.mark.parametrize("name", PREDICTIONS)
def test_predictions(tmp_path, name):
    content, check = PREDICTIONS[name]
    write(tmp_path / name, content)
    fuzz(tmp_path, name, lambda folder: check(folder / name))


def check_features(features):
    for video in features.values():
        assert video.rows.dtype == np.float32 and video.rows.shape == (len(video.times), sum(features.widths.values()))
        assert np.isfinite(video.rows).all() and (np.diff(video.edges) > 0).all()


@pytest.mark.parametrize("name", ["a.npy", "by_video.npz", "with_ids.npz", "by_video.h5"])
def test_published_features(tmp_path, name):
    rows, file = np.arange(8, dtype=np.float32).reshape(4, 2), tmp_path / name
    if name == "a.npy":
        np.save(file, rows)
    elif name == "by_video.npz":
        np.savez_compressed(file, a=rows, b=rows)
    elif name == "with_ids.npz":
        np.savez(file, ids=["a", "b"], features=np.stack([rows, rows]))
    else:
        with h5py.File(file, "w") as opened:
            opened["a"] = opened["b/features"] = rows
    records = [Record("a", duration=4), Record("b", duration=4)]
    fuzz(tmp_path, name, lambda folder: check_features(features_for(records, folder)))


@pytest.mark.parametrize("name", ["recipe.json", "motion/clip.safetensors"])
def test_a_feature_store(name):
    def read(folder):
        check_features(features := open_features(folder))
        for stream, rows in features["clip"].streams.items():
            assert np.array_equal(rows, sound.streams[stream])

    sound = open_features(KEPT / "store")["clip"]
    fuzz(KEPT / "store", name, read)


def use_run(folder):
    run = Run(folder)
    assert repr(run) and run._repr_html_() != "" and all(row["stage"] is not None for row in run.history)
    assert run.splits.keys() >= {"train", "validation", "test"}
    load_model(run, "cpu").predict(KEPT / "clip.mp4", **{} if run.method == "vctn" else {"features": KEPT / "store"})


@pytest.mark.parametrize(
    "file",
    [
        *(f"{method}/settings.json" for method in METHODS),
        *(f"localizer/{name}" for name in ("splits.json", "history.jsonl", "metrics.json", "weights.safetensors")),
        "mivc/feature_source/source.json",
        "vctn/embeddings.safetensors",
    ],
)
def test_a_run(file):
    method, name = file.split("/", 1)
    fuzz(KEPT / method, name, use_run)


@pytest.mark.parametrize("read", [load_dataset, read_detections, read_cues, read_captions, Run])
def test_files_past_the_limits_are_refused(tmp_path, read):
    file = tmp_path / "settings.json"
    given = tmp_path if read is Run else file
    for depth in (101, 900, 100_000):
        file.write_text('{"a": ' + "[" * depth + "]" * depth + "}")
        with pytest.raises(DataError, match=r"settings\.json"):
            read(given)
    os.truncate(file, 2 * 10**9)  # a hole, which takes no room on the disk
    with pytest.raises(DataError, match=r"settings\.json is .* the limit"):
        read(given)


def test_a_huge_array_in_a_small_file_is_refused(tmp_path):
    with h5py.File(tmp_path / "all.h5", "w") as opened:
        opened.create_dataset("a", (10**8, 1000), np.float32, chunks=True)
    with pytest.raises(DataError, match=r"all\.h5 .* 400 GB, and the limit is 8 GB"):
        features_for([Record("a", duration=4)], tmp_path / "all.h5")
