import multiprocessing
import os
import time

import cv2
import numpy as np
import pytest
from clips import encode, h264, pictures

from vidbench.core.errors import VideoError
from vidbench.video import cache as module
from vidbench.video import preview
from vidbench.video.cache import CachedSource, FrameCache
from vidbench.video.reader import Video

SIZE = (32, 40)
ENTRY = 10 * 32 * 40 * 3 // 2 + 512  # a clip of ten frames, and at most this much of a header


def is_served(cache, path, decoder="av"):
    """Whether the cache holds the video. Either way it must give the right frames and facts."""
    video, fresh = cache.open(path, decoder), Video(path, decoder)
    assert np.array_equal(video.get_batch([-1, 0, 3], cache.size), fresh.get_batch([-1, 0, 3], cache.size))
    assert np.array_equal(video.times, fresh.times) and (video.fps, video.problems) == (fresh.fps, fresh.problems)
    return isinstance(video.source, CachedSource)


def entries(cache):
    return list(cache.space.folder.glob("*.frames"))


@pytest.fixture
def clips(tmp_path):
    return [h264(tmp_path / f"{n}.mp4", f"qp={20 + n}", count=10) for n in range(6)]


def tagged(path, colorspace):
    return h264(path, count=5, prepare=lambda stream: setattr(stream.cctx, "colorspace", colorspace))


def changing_colours(path):
    path.write_bytes(tagged(path, 6).read_bytes() + tagged(path, 1).read_bytes())
    return path


KINDS = {
    "bt709.mp4": lambda path: tagged(path, 1),
    "changing_colours.ts": changing_colours,
    "turned.mp4": lambda path: h264(path, count=5, prepare=lambda stream: stream.set_display_rotation(90)),
    "interlaced.mp4": lambda path: h264(path, "tff=1", count=5),
    "full_range.avi": lambda path: encode(path, "mjpeg", count=5, pix_fmt="yuvj420p"),
    "rgb.mov": lambda path: encode(path, "png", count=5, pix_fmt="rgb24"),
}


@pytest.mark.parametrize("size", [SIZE, (48, 64), (33, 50)])
@pytest.mark.parametrize("name", KINDS)
def test_cached_frames_equal_fresh_ones(tmp_path, name, size):
    assert is_served(FrameCache(size, 1, tmp_path / "cache"), KINDS[name](tmp_path / name))


def test_decoders_and_sizes_have_their_own_entries(tmp_path, clips):
    pytest.importorskip("decord")
    caches = [FrameCache(size, 1, tmp_path / "cache") for size in (SIZE, (16, 16))]
    assert all(is_served(cache, clips[0], decoder) for cache in caches for decoder in ("av", "decord"))
    assert len(entries(caches[0])) == 4


def test_a_second_epoch_decodes_nothing(tmp_path, clips, monkeypatch):
    cache = FrameCache(SIZE, 1, tmp_path / "cache")
    first = cache.open(clips[0]).get_batch([4], SIZE)
    monkeypatch.delattr("av.open")
    assert np.array_equal(cache.open(clips[0]).get_batch([4], SIZE), first)


def test_a_replaced_video_is_seen_even_with_its_old_size_and_date(tmp_path):
    cache, path = FrameCache(SIZE, 1, tmp_path / "cache"), tmp_path / "raw.y4m"
    frames = list(pictures(10))
    before = encode(path, "wrapped_avframe", frames=frames).stat()
    assert is_served(cache, path)
    time.sleep(0.02)
    assert encode(path, "wrapped_avframe", frames=frames[::-1]).stat().st_size == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert is_served(cache, path) and len(entries(cache)) == 1

    path.unlink()
    with pytest.raises(VideoError, match="does not exist"):
        cache.open(path)


def test_a_replaced_frame_in_a_folder_is_seen(tmp_path):
    cache, folder = FrameCache(SIZE, 1, tmp_path / "cache"), tmp_path / "frames"
    folder.mkdir()
    for number, picture in enumerate(pictures(5)):
        cv2.imwrite(folder / f"{number}.jpg", picture)
    assert is_served(cache, folder)
    cv2.imwrite(folder / "3.jpg", np.zeros_like(picture))
    assert is_served(cache, folder)


@pytest.mark.parametrize("length", [0, 100, 5000])
def test_a_broken_entry_is_made_again(tmp_path, clips, length):
    cache = FrameCache(SIZE, 1, tmp_path / "cache")
    assert is_served(cache, clips[0])
    os.truncate(entries(cache)[0], length)
    assert is_served(cache, clips[0])


def test_videos_are_decoded_when_the_cache_cannot_help(tmp_path, clips, monkeypatch):
    assert not is_served(FrameCache(SIZE, 0, tmp_path / "off"), clips[0]) and not (tmp_path / "off").exists()
    assert not is_served(FrameCache(SIZE, 1, clips[1] / "not a folder"), clips[0])

    def disk_full(descriptor):
        raise OSError("No space left on device")

    cache = FrameCache(SIZE, 1, tmp_path / "cache")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", disk_full)
        assert not is_served(cache, clips[0]) and not entries(cache)
    monkeypatch.setattr(module, "MOST_CACHED_FRAMES", 9)
    assert not is_served(cache, clips[0])


def test_a_full_cache_keeps_its_entries_until_they_are_abandoned(tmp_path, clips):
    cache = FrameCache(SIZE, 3 * ENTRY / 1e9, tmp_path / "cache")
    for _ in range(2):
        assert [is_served(cache, clip) for clip in clips] == [True] * 3 + [False] * 3
    for entry in entries(cache):
        os.utime(entry, (0, time.time() - 3600))
    later = FrameCache(SIZE, 3 * ENTRY / 1e9, tmp_path / "cache")
    assert all(is_served(later, clip) for clip in clips[3:]) and len(entries(later)) == 3


def test_workers_share_a_bounded_cache(tmp_path, clips):
    cache = FrameCache(SIZE, 4 * ENTRY / 1e9, tmp_path / "cache")
    with multiprocessing.get_context("fork").Pool(4) as pool:
        served = pool.starmap(is_served, [(cache, clip) for clip in clips for _ in range(4)], chunksize=1)
    assert any(served) and not all(served)
    assert 0 < sum(entry.stat().st_size for entry in entries(cache)) <= cache.space.limit


def test_previews_stay_within_their_limit_and_are_shown_regardless(tmp_path, clips, monkeypatch):
    def pieces(paths):
        return [preview.Preview(path).piece(0, 0.4) for path in paths]

    def kept():
        return {file.read_bytes() for file in (tmp_path / "previews").glob("*.mp4")}

    monkeypatch.setenv("VIDBENCH_CACHE", str(clips[0] / "not a folder"))
    expected = pieces(clips[:3])
    monkeypatch.setenv("VIDBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(preview, "MOST_CACHED_BYTES", int(2.5 * max(map(len, expected))))
    assert pieces(clips[:3]) == expected and kept() == set(expected[:2])

    for file in (tmp_path / "previews").glob("*.mp4"):
        os.utime(file, (0, time.time() - 3600))
    assert pieces([clips[0], clips[2]]) == expected[::2] and kept() == set(expected[::2])
