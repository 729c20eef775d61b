"""Published features in every layout, their faults, and what a run does with a new video's."""

import pickle

import h5py
import numpy as np
import pytest

from vidbench.core.errors import DataError, RunError, SettingsError
from vidbench.data.records import Record
from vidbench.features.load import features_for
from vidbench.features.prepare import prepare_features
from vidbench.features.settings import FeatureSettings
from vidbench.features.source import FeatureSource

IDS = ["007", "-aB_c-flow", "vidéo 1", "vidéo 1_b"]
RECORDS = [Record(video_id, duration=2.0 + n) for n, video_id in enumerate(IDS)]
RNG = np.random.default_rng(0)
RGB = {video_id: RNG.integers(0, 99, (4 + 2 * n, 5)).astype(np.float32) for n, video_id in enumerate(IDS)}
FLOW = {video_id: -rows[:, :3] for video_id, rows in RGB.items()}
BOTH = {"rgb": RGB, "flow": FLOW}


def save(root, pattern, streams=BOTH, convert=np.asarray):
    """Write the arrays as `pattern` says: a file's path, and after a colon the member in it."""
    files = {}
    for stream, arrays in streams.items():
        for n, (video_id, rows) in enumerate(arrays.items()):
            name, _, member = pattern.format(id=video_id, stream=stream, split="test" if n else "train").partition(":")
            files.setdefault(root / name, {})[member] = convert(rows)
    for path, members in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w+b") as file:
            if path.suffix.lower() == ".npy":
                np.save(file, members[""])
            elif path.suffix == ".npz":
                np.savez_compressed(file, fps=25.0, **members)
            else:
                with h5py.File(file, "w") as opened:
                    opened.update(members)
    return root if len(files) > 1 else path


@pytest.mark.parametrize(
    "pattern",
    [
        "{stream}/{id}.npy",
        "{split}/{stream}/{id}.npy",
        "{stream}/{split}/v_{id}.NPY",
        "{split}/{id}_{stream}.npy",
        "{stream}/{id}.mp4-{stream}.npy",
        "{id}/{stream}.npy",
        "{id}.npz:{stream}",
        "{stream}.npz:{id}",
        "all.hdf5:v_{id}/{stream}",
        "all.h5:{stream}/{id}",
        "i3d_{split}/{stream}.h5:{id}",
    ],
)
def test_two_streams(tmp_path, pattern):
    (tmp_path / "._007.npy").write_bytes(b"\0\5")
    features = pickle.loads(pickle.dumps(features_for(RECORDS, save(tmp_path, pattern))))
    assert list(features.widths.items()) == [("rgb", 5), ("flow", 3)] and list(features) == IDS
    for video_id, video in features.items():
        assert np.array_equal(video.rows, np.hstack([RGB[video_id], FLOW[video_id]])) and video.step == 0.5


@pytest.mark.parametrize("pattern", ["{id}.npy", "{id}_i3d.npy", "{id}.npz:arr_0", "x.npz:{id}", "x.h5:v_{id}/c3d"])
@pytest.mark.parametrize("convert", [np.float16, np.float64, np.asfortranarray, lambda rows: rows.astype(">f4")])
def test_one_stream(tmp_path, pattern, convert):
    features = features_for(RECORDS, save(tmp_path, pattern, {"": RGB}, convert))
    assert features.widths == {"features": 5}
    assert all(features[i].rows.dtype == np.float32 and np.array_equal(features[i].rows, RGB[i]) for i in IDS)


@pytest.mark.parametrize("name", ["table.npz", "table.h5"])
def test_a_table_of_pooled_vectors(tmp_path, name):
    vectors = np.stack([RGB[video_id][0] for video_id in IDS])
    np.savez(tmp_path / "table.npz", video_id=IDS, clip=list("abcd"), imagenet=vectors, labels=np.eye(4))
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file.update({"ids": IDS, "imagenet": vectors})
    features = features_for(RECORDS[::-1], tmp_path / name, pooled=True)
    assert np.array_equal([features[video_id].pooled()["features"] for video_id in IDS], vectors)
    with pytest.raises(DataError, match="needs rows over time"):
        features_for(RECORDS, tmp_path / name)


def test_each_video_keeps_its_own_step_and_streams_may_be_a_row_apart(tmp_path):
    save(tmp_path, "{id}_{stream}.npy", {"resnet": RGB, "bn": {i: rows[:-1] for i, rows in FLOW.items()}})
    features = features_for(RECORDS, tmp_path)
    assert list(features.widths) == ["resnet", "bn"]
    assert [video.step for video in features.values()] == pytest.approx([2 / 3, 3 / 5, 4 / 7, 5 / 9])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: np.save(path, np.full((4, 3), np.nan)), "007.npy holds NaN"),
        (lambda path: np.save(path, np.full((4, 3), 1e300)), "007.npy holds NaN or infinity"),
        (lambda path: np.save(path, np.ones((4, 9))), "007.npy is 9 wide, but most are 3"),
        (lambda path: np.save(path, np.ones((40, 3))), "different numbers of rows"),
        (lambda path: np.save(path, np.ones((0, 3))), "007.npy is not an array of features"),
        (lambda path: np.save(path, np.ones((4, 10, 3))), "shape (4, 10, 3)"),
        (lambda path: np.save(path, np.array([{}])), "pickled objects"),
        (lambda path: path.write_bytes(path.read_bytes()[:-5]), "007.npy cannot be read"),
        (lambda path: path.write_bytes(b""), "007.npy cannot be read"),
        (lambda path: path.rename(path.with_suffix(".npz")), "007.npz cannot be read"),
        (lambda path: np.save(path.with_stem("v_007"), np.ones((4, 3))), "Several arrays"),
        (lambda path: path.unlink(), "'flow' array is missing"),
    ],
)
def test_a_fault_is_named_and_costs_one_video(tmp_path, capsys, spoil, message):
    spoil(save(tmp_path, "{stream}/{id}.npy") / "flow/007.npy")
    features = features_for(RECORDS, tmp_path)
    assert list(features) == IDS[1:] and message in features.faults["007"] and message in capsys.readouterr().err


def test_the_wrong_folder_is_refused(tmp_path):
    with pytest.raises(DataError, match="holds no features"):
        features_for(RECORDS, tmp_path)
    with pytest.raises(SettingsError, match="is not a file or folder"):
        features_for(RECORDS, str(tmp_path / "absent"))
    with pytest.raises(DataError, match=r"named after a video.*the videos are other"):
        features_for([Record("other")], save(tmp_path, "{id}.npy"))
    (tmp_path / "labels.csv").write_text("video,split,label\n007,train,a\nx,test,a\ny,test,a\n")
    with pytest.raises(DataError, match="2 of the 2 test videos"):
        prepare_features(FeatureSettings(data=tmp_path / "labels.csv", features=tmp_path, feature_step=1), "untrimmed")


def test_a_run_takes_features_in_any_form(tmp_path):
    folder = save(tmp_path / "published", "{stream}/{id}.npy")
    features = features_for(RECORDS, folder)
    features.source.keep(tmp_path / "run")
    source, expected = FeatureSource.load(tmp_path / "run"), features["007"]
    for given in [
        {"features": expected},
        {"features": expected.rows},
        {"features": {"flow": FLOW["007"], "rgb": RGB["007"]}},
        {"features": [folder / "flow/007.npy", folder / "rgb/007.npy"]},
        {"features": save(tmp_path, "{id}.npz:{stream}") / "007.npz"},
        {"features": str(folder), "video": "007.mp4"},
        {"features": save(tmp_path, "all.h5:{id}/{stream}"), "video": "v_007"},
    ]:
        found = source.features_of(**given)
        assert np.array_equal(found.rows, expected.rows) and np.array_equal(found.edges, expected.edges)
    assert source.features_of(features=expected.rows, duration=8).step == 2
    only_rgb = features_for(RECORDS, folder / "rgb").source
    assert np.array_equal(only_rgb.features_of("vidéo 1", folder / "rgb").rows, RGB["vidéo 1"])

    for given, error, message in [
        ({"video": "007.mp4"}, RunError, "imported features.*features="),
        ({"features": folder}, DataError, "Name the video"),
        ({"features": folder, "video": "new.mp4"}, DataError, "no features for 'new'"),
        ({"features": {"rgb": FLOW["007"], "flow": RGB["007"]}}, DataError, "'rgb' of width 3.*'rgb' of width 5"),
        ({"features": expected.rows, "duration": -1}, SettingsError, "duration is -1"),
    ]:
        with pytest.raises(error, match=message):
            source.features_of(**given)
    with pytest.raises(RunError, match="cannot resume on other features"):
        features_for(RECORDS, folder / "rgb").source.keep(tmp_path / "run")


def test_msvd_table(real_data):
    table = np.load(real_data / "msvd/features770.npz")
    features = features_for(
        [Record(f"vid{n}") for n in range(1200, 1971)], real_data / "msvd/features770.npz", pooled=True
    )
    assert len(features) == 770 and list(features.faults) == ["vid1200"]
    assert np.array_equal(features[str(table["video_id"][500])].rows[0], table["imagenet"][500])
