import pytest
from clips import h264

from vidbench.core.errors import VideoError
from vidbench.methods.vctn.batches import ViewSampler
from vidbench.methods.vctn.settings import ViewSettings
from vidbench.training.task import in_order, load_batches

SETTINGS = ViewSettings(segments=2, frame_size=(40, 48), crop=32)


@pytest.fixture
def paths(tmp_path):
    return [h264(tmp_path / f"{n}.mp4", count=count) for n, count in enumerate([1, 3, 20, 30, 40])]


def load(sampler, workers):
    return [views for _, views in load_batches(sampler, in_order(len(sampler), 2), workers)]


@pytest.mark.parametrize("random_views", [0, 2])
def test_batches_depend_on_neither_workers_nor_the_cache(paths, random_views):
    expected = load(ViewSampler(paths * 3, SETTINGS, random_views), workers=0)
    found = load(ViewSampler(paths * 3, SETTINGS, random_views, frame_cache_gb=0.01), workers=2)
    for ours, theirs in zip(found, expected, strict=True):
        assert all(getattr(ours, name).equal(getattr(theirs, name)) for name in ("pixels", "colours", "indices"))


def test_decord_gives_the_same_views_in_a_worker(paths):
    pytest.importorskip("decord")
    full_size = ViewSettings(segments=2, frame_size=(48, 64), crop=32)
    expected = load(ViewSampler(paths[2:], full_size, 2), workers=0)
    found = load(ViewSampler(paths[2:], full_size, 2, decoder="decord"), workers=1)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.pixels.float() - theirs.pixels).abs().mean() < 1


def test_a_bad_video_is_named_from_a_worker(paths):
    paths[3].write_bytes(b"")
    with pytest.raises(VideoError, match=r"3\.mp4 is empty"):
        load(ViewSampler(paths, SETTINGS, 2, frame_cache_gb=0.01), workers=1)
