"""Videos that open well, and fail only when their frames are decoded."""

import shutil

import pytest
import tiny
from clips import encode
from jobs import Job

from vidbench.core.errors import DataError, VideoError
from vidbench.methods.load import load_model
from vidbench.methods.vctn.batches import ViewSampler
from vidbench.methods.vctn.settings import ViewSettings
from vidbench.video.reader import Video

TRAIN, VALIDATION, TEST = "clips_003", "clips_009", "clips_012"


def damage(path):
    """Write PNG pictures of which only the first and the last can be decoded."""
    first, *middle, last = encode(path, "png", pix_fmt="rgb24", count=24).read_bytes().split(b"\x89PNG")
    spoilt = b"\0" + path.stem[-3:].encode()  # differs by name, or the files would be left out as copies
    path.write_bytes(first + b"\x89PNG" + spoilt.join(middle) + b"\x89PNG" + last)
    assert len(Video(path)) == 24
    return path


def with_damaged(folder, *names):
    """The tiny clips, with damaged files in place of those called `names`."""
    shutil.copytree(tiny.table("clips").parent, folder)
    table = folder / "annotations.csv"
    for name in names:
        (folder / f"videos/{name}.mp4").unlink()
        damage(folder / f"videos/{name}.mov")
        table.write_text(table.read_text().replace(f"{name}.mp4", f"{name}.mov"))
    return table


def test_a_stand_in_is_shown_whole_and_under_its_own_number(tmp_path):
    paths = [damage(tmp_path / "bad.mov"), *sorted(tiny.table("clips").parent.glob("videos/*"))]
    sampler = ViewSampler(paths, ViewSettings(), random_views=2, skips_damaged=True)
    views = sampler.batch([1, 0], epoch=0)
    assert list(views.skipped) == [str(paths[0])] and 0 not in views.indices
    assert views.pixels.equal(sampler.batch(views.indices.tolist(), epoch=0).pixels)
    with pytest.raises(DataError, match=r"Video after video.*bad\.mov is damaged"):
        ViewSampler(paths[:1], ViewSettings(), skips_damaged=True).batch([0], epoch=0)


@pytest.mark.parametrize(("trainer", "given"), [("vctn", {}), ("finetune", {"workers": 1})])
def test_vctn_names_and_leaves_out_a_few(tmp_path, capsys, trainer, given):
    table = with_damaged(tmp_path / "data", TRAIN, VALIDATION, TEST)
    run = tiny.train(trainer, tmp_path / "run", data=table, **given)
    assert sorted(run.skipped) == [str(table.parent / f"videos/{name}.mov") for name in (TRAIN, VALIDATION, TEST)]
    assert run.history[-1]["skipped videos"] == 1 and f"{TRAIN}.mov is damaged" in capsys.readouterr().err
    assert [row["videos"] for row in run.metrics.values()] == [1, 1, 1] and f"{TEST}.mov" in repr(run)
    assert list(run.predictions["results"]) == ["clips_011"]
    with pytest.raises(VideoError, match=f"{TEST}.mov is damaged"):
        load_model(run).predict(table.parent / f"videos/{TEST}.mov")


def test_what_any_process_skips_is_counted(tmp_path):
    run = Job(
        tiny.train, "vctn", tmp_path / "run", data=with_damaged(tmp_path / "data", TRAIN), batch_size=9, devices=2
    )
    assert [row["skipped videos"] for row in run.result().history] == [1, 1, 1]


@pytest.mark.parametrize(
    ("trainer", "numbers", "message"),
    [
        ("vctn", [1, 2], "2 of the 9 training videos are damaged"),
        ("vctn", [11, 12], "2 of the 2 test videos are damaged"),
        ("mivc", [0, 1, 2, 3, 4], "5 of the 9 train videos have no usable features"),
    ],
)
def test_so_many_that_the_result_would_mislead_stop_the_run(tmp_path, trainer, numbers, message):
    table = with_damaged(tmp_path / "data", *(f"clips_{number:03}" for number in numbers))
    with pytest.raises(DataError, match=f"(?s){message}.*clips_{numbers[0]:03}"):
        tiny.train(trainer, tmp_path / "run", data=table)


@pytest.mark.parametrize("trainer", ["localizer", "mivc"])
def test_a_method_on_features_names_and_leaves_out_a_few(tmp_path, trainer):
    run = tiny.train(trainer, tmp_path / "run", data=with_damaged(tmp_path / "data", TRAIN), epochs=1)
    assert TRAIN not in run.splits["train"] and len(run.splits["train"]) == 8
    assert TRAIN in " ".join(run.dataset["notes"])
