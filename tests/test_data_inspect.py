"""Checking videos, `vidbench inspect`, and the summary in a notebook."""

import base64
import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from vidbench.cli.main import main
from vidbench.core.errors import DataError
from vidbench.data.load import load_dataset
from vidbench.data.readable import keep_readable
from vidbench.video import reader
from vidbench.video.writer import write_video

TABLE = "video,split,label\na,train,cat\nb,train,dog\nc,train,dog\nbroken,train,cat\ngone,train,cat\nd,test,cat\n"


def write_seconds(path, seconds):
    write_video(path, np.zeros((5 * seconds, 16, 16, 3), np.uint8), fps=5)


@pytest.fixture
def folder(tmp_path):
    for seconds, name in enumerate("abcd", 1):
        write_seconds(tmp_path / f"{name}.mp4", seconds)
    (tmp_path / "broken.mp4").write_text("<html>Not found</html>")
    (tmp_path / "labels.csv").write_text(TABLE)
    return tmp_path


def inspect(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["inspect", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_lost_videos_are_named_counted_and_dropped(folder, capsys):
    dataset = keep_readable(load_dataset(folder))
    assert {record.id: record.duration for record in dataset.records} == pytest.approx({"a": 1, "b": 2, "c": 3, "d": 4})
    said = capsys.readouterr().err
    assert "1 of 6 videos is missing, and left out: gone." in said and "unreadable, and left out: broken." in said


def test_only_changed_and_failed_videos_are_opened_again(folder):
    keep_readable(load_dataset(folder))
    write_seconds(folder / "a.mp4", 7)
    with mock.patch.object(reader, "Video", wraps=reader.Video) as opened:
        dataset = keep_readable(load_dataset(folder))
    assert [call.args[0].name for call in opened.call_args_list] == ["a.mp4", "broken.mp4"]
    assert dataset.records[0].duration == pytest.approx(7)


def test_a_cache_that_cannot_be_written_is_no_error(folder, monkeypatch):
    monkeypatch.setenv("VIDBENCH_CACHE", str(folder / "labels.csv"))
    assert len(keep_readable(load_dataset(folder)).records) == 4


def test_losing_a_split_stops_unless_it_has_no_labels(folder):
    (folder / "d.mp4").unlink()
    with pytest.raises(DataError, match=r"1 of the 1 videos of .* \(test\) are missing"):
        keep_readable(load_dataset(folder))
    (folder / "labels.csv").write_text(TABLE.replace("d,test,cat", "d,test,"))
    assert len(keep_readable(load_dataset(folder)).records) == 3


def test_a_locked_class_folder_is_not_passed_over(tmp_path, monkeypatch):
    for name in ["cat", "dog", "lost+found"]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.mp4").touch()

    def scandir(path, listing=os.scandir):
        if str(path).endswith(("dog", "lost+found")):
            raise PermissionError(13, "Permission denied", path)
        return listing(path)

    with monkeypatch.context() as patch, pytest.raises(DataError, match=r"^\S+dog: it cannot be read: Perm.*it\.$"):
        patch.setattr(os, "scandir", scandir)
        load_dataset(tmp_path)


def test_a_video_shorter_than_its_annotations_say(folder):
    (folder / "anet.json").write_text('{"a": {"duration": 60, "timestamps": [[0, 50]], "sentences": ["A cat."]}}')
    dataset = keep_readable(load_dataset(folder / "anet.json"))
    assert [problem.message for problem in dataset.problems] == [
        "the video lasts 1.0 s, but the annotations say 60.0 s."
    ]


def test_inspect_counts_what_is_listed_and_names_every_problem(folder, capsys):
    status, out, _ = inspect(capsys, folder, "--json")
    found = json.loads(out)
    missing, broken = found.pop("problems")
    assert status == 0
    assert found == {"videos": {"train": 5, "validation": 0, "test": 1}, "classes": 2, "segments": 0, "captions": 0}
    assert missing == f"{folder / 'labels.csv'}, row 6: the video 'gone' is missing."
    assert broken.startswith(f"{folder / 'broken.mp4'}: ")
    _, out, _ = inspect(capsys, folder)
    assert missing in out and broken in out and ["train", "5", "3", "2"] in map(str.split, out.splitlines())
    assert "broken" not in inspect(capsys, folder, "--no-open-videos")[1].replace(str(folder), "")


def test_inspect_reports_all_before_it_fails(folder, capsys):
    (folder / "labels.csv").write_text(TABLE + "a,test,cat\n\x1b[2J,train,cat\n")
    status, out, error = inspect(capsys, folder)
    assert status == 1 and "'gone' is missing" in out and "\\x1b[2J" in out
    assert error == f"Error: {folder / 'labels.csv'}, row 8: 'a' is in both train and test. Keep it in one split.\n"


def test_loading_and_inspecting_stay_light(folder):
    (folder / "broken.mp4").unlink()
    keep_readable(load_dataset(folder))
    code = f"""
import sys
from vidbench.data.load import load_truth
load_truth([{str(folder / "labels.csv")!r}])
from vidbench.cli.inspect import inspect
inspect({str(folder)!r})
assert not {{"numpy", "av", "pandas"}} & sys.modules.keys()
import os
os.utime({str(folder / "a.mp4")!r})
inspect({str(folder)!r})
assert "av" in sys.modules and not {{"torch", "matplotlib"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.filterwarnings("error")
def test_the_summary_shows_users_text_as_text(folder):
    (folder / "labels.csv").write_text(TABLE.replace("cat", "<script>猫").replace("dog", r"$\nonsense$"), "utf-8")
    bundle = load_dataset(folder)._repr_mimebundle_()
    assert (
        base64.b64decode(bundle["image/png"]).startswith(b"\x89PNG") and "6 videos, 2 classes" in bundle["text/plain"]
    )
    assert "&lt;script&gt;猫" in bundle["text/html"] and "<script>" not in bundle["text/html"]
    assert "labels.csv, row 6" in bundle["text/html"]


def test_a_summary_with_nothing_to_draw(tmp_path):
    (tmp_path / "list.csv").write_text("video\na\nb")
    assert load_dataset(tmp_path)._repr_mimebundle_().keys() == {"text/plain", "text/html"}


def test_frames_extracted_at_another_rate_are_refused(tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(50):
        Image.new("RGB", (16, 16)).save(tmp_path / f"a/img_{number:05}.jpg")

    def readable_if_it_lasts(duration):
        video = {"duration": duration, "annotations": [{"segment": [0, 1], "label": "cat"}]}
        (tmp_path / "anet.json").write_text(json.dumps({"a": video}))
        return keep_readable(load_dataset(tmp_path))

    assert readable_if_it_lasts(2).records[0].duration == pytest.approx(2)
    assert readable_if_it_lasts(None).notes == ("Folders of frames are taken to hold 25 frames a second.",)
    with pytest.raises(DataError, match=r"annotations say 10\.0 s\. Extract its frames at 25 a second"):
        readable_if_it_lasts(10)
