"""Extraction: rows in time, the single decode, and a store that resumes, notices changes and is shared."""

import json
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import papermill
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file
from torch import nn

from vidbench.core.errors import DataError, SettingsError
from vidbench.data.load import load_dataset
from vidbench.data.records import Dataset, Record
from vidbench.features.extract import ExtractionSettings, extract_features
from vidbench.features.extractor import Crop, Encoder
from vidbench.features.load import features_for, open_features
from vidbench.features.motion import frame_pairs
from vidbench.features.pipeline import Pipeline, _Batcher
from vidbench.features.recipe import Recipe, parse_streams
from vidbench.features.rows import VideoFeatures, row_times
from vidbench.features.store import Store
from vidbench.video.reader import Video
from vidbench.video.writer import write_video


def film(path, seconds=2, fps=10, red=200):
    """A square that waits for a second and then slides right, over a texture."""
    texture = np.random.default_rng(0).integers(60, 160, (12, 16, 3), np.uint8).repeat(4, 0).repeat(4, 1)

    def frame(moment):
        picture, left = texture.copy(), round(30 * max(moment - 1, 0)) % 44
        picture[14:34, left : left + 20] = texture[:20, :20] // 3 + np.uint8([red, 0, 0])
        return picture

    write_video(path, (frame(n / fps) for n in range(round(seconds * fps))), fps)
    return path


@pytest.fixture
def videos(tmp_path):
    for number, name in enumerate(["a", "b", "跳水 c"]):
        film(tmp_path / "videos" / f"{name}.mp4", red=200 - 60 * number)
    return tmp_path / "videos"


@pytest.fixture
def decodes(monkeypatch, tmp_path):
    """The stem of each video as it is decoded, starting from an empty cache."""
    monkeypatch.setenv("VIDBENCH_CACHE", str(tmp_path / "cache"))
    seen, iter_frames = [], Video.iter_frames
    monkeypatch.setattr(Video, "iter_frames", lambda v, *rest: (seen.append(v.path.stem), iter_frames(v, *rest))[1])
    return seen


def extract(videos, **changes):
    given = {"data": videos, "features": "appearance + motion", "features_dir": videos.parent / "out"}
    return extract_features(ExtractionSettings(**given | changes))


@given(st.floats(0.01, 500), st.floats(0.05, 20))
def test_rows_tile_the_video(duration, step):
    times = row_times(duration, step)
    edges = VideoFeatures({}, times, duration).edges
    assert (edges[0], edges[-1]) == (0, duration) and (np.diff(edges) > 0).all()
    assert np.allclose(np.diff(times), step) and edges[-1] - edges[-2] < 1.5 * step + 1e-6


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=40), st.floats(0.05, 3), st.floats(0.01, 2), st.integers(1, 9))
def test_streamed_batches_hold_the_frames_that_were_asked_for(gaps, step, gap, batch_frames):
    frame_times = np.cumsum([0, *gaps[1:]])
    indices = frame_pairs(frame_times, row_times(sum(gaps), step)[:, None] + np.array([-1, 0, 1]), gap)
    batcher = _Batcher(Encoder(Crop(1, 1), nn.Identity()), indices, frame_times, batch_frames)
    batches = [batch for index in np.unique(indices) for batch in batcher.take(index, np.array(index))]
    assert np.array_equal(np.concatenate(batches), indices) and not batcher.frames


def test_frame_rates_agree(tmp_path):
    records = [Record(str(fps), film(tmp_path / f"{fps}.mp4", fps=fps)) for fps in (15, 30, 60)]
    slow, *others = features_for(records, "appearance + motion", step=0.5).values()
    for other in others:
        assert np.array_equal(slow.times, other.times)
        assert np.abs(other.streams["appearance"] - slow.streams["appearance"]).mean() < 0.03
        speeds = [each.streams["motion"][2:, 24] for each in (slow, other)]
        np.testing.assert_allclose(*speeds, rtol=0.15)
        assert other.streams["motion"][0, 24] < 0.3 * speeds[1].min()


def test_one_frame_is_a_video(tmp_path):
    records = [Record("still", film(tmp_path / "still.mp4", seconds=0.1))]
    for pooled in (False, True):
        video = features_for(records, "appearance + motion", pooled=pooled)["still"]
        assert video.edges.tolist() == pytest.approx([0, 0.1]) and not video.streams["motion"].any()


def test_memory_does_not_grow_with_the_frames(tmp_path):
    peaks = []
    with Pipeline(Recipe(parse_streams("appearance"), step=0.1), "cpu") as pipeline:
        for seconds in (2, 20):
            path = film(tmp_path / f"{seconds}.mp4", seconds)
            tracemalloc.start()
            pipeline.extract(path, ["appearance"])
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] - peaks[0] < 180 * 48 * 64 * 3 / 4


def test_only_what_is_lacking_is_decoded_and_once(videos, decodes):
    first = dict(extract(videos))
    assert sorted(decodes) == ["a", "b", "跳水 c"]

    decodes.clear()
    extract(videos)
    moved = shutil.copytree(videos.parent, videos.parent / "elsewhere")
    extract(moved / "videos")
    assert not decodes

    film(videos / "a.mp4", seconds=3)
    damaged = videos.parent / "out/motion/b.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-8])
    again = extract(videos)
    assert sorted(decodes) == ["a", "b"] and again["a"].duration == 3
    assert np.array_equal(again["b"].rows, first["b"].rows)


def test_the_cache_is_shared_by_recipes_and_names(videos, decodes):
    features_for(load_dataset(videos).records, "appearance + motion")
    decodes.clear()
    (videos / "a.mp4").rename(videos / "renamed.mp4")
    assert features_for(load_dataset(videos).records, "speed=motion")["renamed"].widths == {"speed": 30}
    assert len(extract(videos)) == 3 and not decodes


def test_another_recipe_never_replaces_finished_work(videos):
    extract(videos, features="motion")
    before = {path: path.read_bytes() for path in (videos.parent / "out").rglob("*.*") if path.is_file()}
    with pytest.raises(DataError, match=r"step was 0\.64 and is now 1"):
        extract(videos, feature_step=1)
    with pytest.raises(DataError, match="kind option of 'motion' was motion and is now appearance"):
        extract(videos, features="motion=appearance")
    assert all(path.read_bytes() == held for path, held in before.items())
    extract(videos, features="appearance")
    assert open_features(videos.parent / "out").widths == {"motion": 30, "appearance": 76}


def test_a_failed_start_claims_nothing(videos):
    (videos / "notes.pt").write_text("not weights")
    with pytest.raises(DataError, match=r"notes\.pt"):
        extract(videos, features=f"motion=i3d({videos / 'notes.pt'})")
    assert len(extract(videos)) == 3


def test_unreadable_videos_are_named_and_the_rest_made(videos, capsys):
    (videos / "b.mp4").write_bytes(b"")
    features = extract(videos)
    assert list(features) == ["a", "跳水 c"] and "b.mp4" in features.faults["b"]
    assert "1 of 3 videos" in capsys.readouterr().err


def test_reading_a_store_notices_a_changed_video_and_needs_none(videos):
    out = videos.parent / "out"
    extract(videos)
    film(videos / "a.mp4", seconds=3)
    assert "not the file that" in features_for(load_dataset(videos).records, out).faults["a"]
    without_videos = features_for([Record("v_a"), Record("absent")], out, pooled=True)
    assert len(without_videos["v_a"]) == 1 and list(without_videos.faults) == ["absent"]
    with pytest.raises(SettingsError, match="feature_step is 1"):
        features_for([Record("a")], out, step=1)


def test_streams_of_two_versions_of_a_video_are_never_joined(videos):
    extract(videos, features="motion")
    film(videos / "a.mp4", red=0)
    extract(videos, features="appearance")
    assert "different versions" in open_features(videos.parent / "out").faults["a"]


def test_a_name_that_two_folders_share_is_never_guessed(tmp_path):
    records = [Record(f"{n}/clip", film(tmp_path / f"{n}/clip.mp4", red=n)) for n in (0, 200)]
    settings = ExtractionSettings(features="appearance", features_dir=tmp_path / "out")
    made = extract_features(settings, Dataset("two", records))
    for record in records:
        assert np.array_equal(made.source.features_of(record.path, tmp_path / "out").rows, made[record.id].rows)
    with pytest.raises(DataError, match="any of 0/clip, 200/clip"):
        made.source.features_of("clip.mp4", tmp_path / "out")


def test_a_run_refuses_a_store_made_another_way(videos):
    source = features_for(load_dataset(videos).records, "speed=motion").source
    extract(videos, features="motion", feature_step=1)
    with pytest.raises(DataError, match=r"no stream called 'speed'; step was 0\.64 and is now 1"):
        source.features_of(videos / "a.mp4", features=videos.parent / "out")


def test_pooled_features_are_refused_where_time_matters(videos):
    extract(videos, pooled=True)
    with pytest.raises(DataError, match="holds pooled features"):
        features_for([Record("a")], videos.parent / "out")


def test_a_locked_video_is_left_until_last(videos, decodes):
    store = Store(videos.parent / "out", Recipe(parse_streams("appearance + motion")))
    worker = threading.Thread(target=extract, args=[videos])
    with store.lock("a"):
        worker.start()
        while worker.is_alive() and (store.lacking("b") or store.lacking("跳水 c")):
            time.sleep(0.01)
        assert sorted(decodes) == ["b", "跳水 c"]
    worker.join()
    assert decodes[2:] == ["a"] and not store.lacking("a")


def test_a_killed_extraction_resumes(videos, decodes):
    film(videos / "b.mp4", seconds=60)
    out = videos.parent / "out"
    script = "import sys; from vidbench.features.extract import *; _, data, out = sys.argv\n"
    script += "extract_features(ExtractionSettings(data=data, features='motion', features_dir=out, workers=1))"
    with subprocess.Popen([sys.executable, "-c", script, videos, out]) as process:
        while process.poll() is None and not (out / "motion/a.safetensors").exists():
            time.sleep(0.005)
        process.kill()
    finished = list(open_features(out))
    assert len(extract(videos, features="motion")) == 3 and "a" in finished
    assert sorted(finished + decodes) == ["a", "b", "跳水 c"]


def test_format_1_still_opens(tmp_path):
    stream = {"kind": "dinov2", "version": 1, "pooled_rows": 4, "model": "facebook/dinov2-small"}
    stream |= {"weights": None, "size": 112}
    recipe = {"format_version": 1, "step": 0.64, "streams": {"frame": stream}}
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    (tmp_path / "frame").mkdir()
    tensors = {"rows": np.eye(2, dtype=np.float32), "times": np.array([0.32, 0.96])}
    header = {"key": "b498cf6b1e1960c3", "video_sha256": "0" * 64, "duration": "1.5"}
    save_file(tensors, tmp_path / "frame/cats%2F01.safetensors", header)
    assert open_features(tmp_path)["cats/01"].edges.tolist() == [0, 0.64, 1.5]

    for change, message in [({"format_version": 2}, "Upgrade"), ({"streams": {"../x": stream}}, "damaged")]:
        (tmp_path / "recipe.json").write_text(json.dumps(recipe | change))
        with pytest.raises(DataError, match=message):
            open_features(tmp_path)


def test_the_notebook_under_papermill(videos):
    parameters = {"data": str(videos), "features": "motion", "feature_step": 0.5, "pooled": "false"}
    notebook = Path(__file__).parents[1] / "nbs/extract_features.ipynb"
    papermill.execute_notebook(notebook, None, parameters, cwd=videos.parent, progress_bar=False)
    assert open_features(videos.parent / "features/videos")["b"].rows.shape == (4, 30)
