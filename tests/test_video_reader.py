import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import av
import cv2
import numpy as np
import pytest
from clips import HEIGHT, WIDTH, encode, h264, hevc, pictures, plain_decode, remux
from hypothesis import given, settings
from hypothesis import strategies as st

from vidbench.core.errors import SettingsError, VideoError
from vidbench.video.packets import PacketReader
from vidbench.video.reader import Video


def mpeg4(path, b_frames=2, **keywords):
    return encode(path, "mpeg4", {"bf": str(b_frames), "qmax": "4"}, **keywords)


def beside(path, suffix):
    return path.with_name(f"source-{path.stem}{suffix}")


def copied(make, edit=list, suffix=".mp4"):
    return lambda path: remux(make(beside(path, suffix)), path, edit)


def open_gop(path):
    return h264(path, "open-gop=1")


def from_second_key(packets):
    return packets[[n for n, packet in enumerate(packets) if packet.is_keyframe][1] :]


def starting_at_frame_5(packets):
    shift = 5 * packets[0].duration
    for packet in packets:
        packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
    return packets


def pts_from_dts(packets):
    for n, packet in enumerate(packets):
        packet.pts = packet.dts = n * packet.duration
    return packets


def with_payloads(packets, payloads):
    edited = [av.Packet(payload) for payload in payloads]
    for n, (new, old) in enumerate(zip(edited, packets, strict=True)):
        new.pts = new.dts = n * old.duration
        new.time_base, new.is_keyframe = old.time_base, old.is_keyframe
    return edited


NOT_CODED = b"\x00\x00\x01\xb6\x50\x4f"  # an MPEG-4 P-frame at 25 fps that says "no picture"


def packed(packets):
    """As DivX stores B-frames: the first joins the picture before it, the others move up, and a stub ends the row."""
    payloads = [b"\x00\x00\x01\xb2DivX503b1393p\x00\x00\x01\xb6".join(bytes(packets[0]).split(b"\x00\x00\x01\xb6"))]
    for packet in packets[1:]:
        is_b_frame = bytes(packet).partition(b"\x00\x00\x01\xb6")[2][0] >> 6 == 2
        if not is_b_frame:
            payloads.append(bytes(packet))
        elif payloads[-1] == NOT_CODED:
            payloads.insert(-1, bytes(packet))
        else:
            payloads[-1:] = [payloads[-1] + bytes(packet), NOT_CODED]
    return with_payloads(packets, payloads)


def with_dropped_frames(packets):
    return with_payloads(packets, [NOT_CODED if n in (7, 30, 31, 49) else bytes(p) for n, p in enumerate(packets)])


def with_hidden_frames(packets):
    payloads = [bytearray(packet) for packet in packets]
    for n in (5, 27):
        payloads[n][0] &= ~0x10  # VP8's show_frame
    return with_payloads(packets, map(bytes, payloads))


def vp8(path):
    return encode(path, "libvpx", {"deadline": "realtime"})


def reconfigured(path):
    """Two FLV files in one. The second brings other settings for the decoder."""
    first, second = (h264(beside(path, ".flv"), f"cabac={cabac}").read_bytes() for cabac in (1, 0))
    path.write_bytes(first + second[13:])
    return path


def joined(path):
    path.write_bytes(h264(beside(path, ".ts")).read_bytes() + open_gop(beside(path, ".ts")).read_bytes())
    return path


def started_midway(path):
    whole = h264(beside(path, ".ts")).read_bytes()
    path.write_bytes(whole[len(whole) // 188 // 6 * 188 :])
    return path


CLIPS = {
    "b_frames.mp4": h264,
    "long.mp4": lambda path: h264(path, count=300),
    "long.ts": lambda path: h264(path, "open-gop=1", count=300),
    "open_gop.mkv": open_gop,
    "no_times.avi": lambda path: h264(path, "open-gop=1", count=200),
    "no_b_frames.flv": lambda path: h264(path, "bframes=0"),
    "raw.h264": open_gop,
    "interlaced.mp4": lambda path: h264(path, "tff=1"),
    "intra_refresh.mp4": lambda path: h264(path, "intra-refresh=1:bframes=0:ref=1"),
    "one_frame.mp4": lambda path: h264(path, count=1),
    "ten_bits.mov": lambda path: h264(path, pix_fmt="yuv420p10le"),
    "hevc_open_gop.mp4": lambda path: hevc(path, "open-gop=1"),
    "hevc_layers.mkv": lambda path: hevc(path, "temporal-layers=3"),
    "hidden_frames.webm": copied(vp8, with_hidden_frames, ".webm"),
    "reconfigured.flv": reconfigured,
    "vp9.webm": lambda path: encode(path, "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8"}),
    "mpeg2.mpg": lambda path: encode(path, "mpeg2video", {"bf": "2"}, count=200),
    "mpeg4.avi": mpeg4,
    "packed.avi": copied(mpeg4, packed),
    "dropped_frames.avi": copied(lambda path: mpeg4(path, 0), with_dropped_frames),
    "dropped_large_frames.avi": copied(
        lambda path: mpeg4(path, 0, frames=[np.tile(picture, (2, 2, 1)) for picture in pictures(50)]),
        with_dropped_frames,
    ),
    "mjpeg.avi": lambda path: encode(path, "mjpeg", pix_fmt="yuvj420p"),
    "wmv.wmv": lambda path: encode(path, "wmv2"),
    "animation.gif": lambda path: encode(path, "gif", pix_fmt="rgb8"),
    "edit_list.mp4": copied(h264, starting_at_frame_5),
    "cut_in_open_gop.mkv": copied(open_gop, from_second_key),
    "pts_from_dts.mp4": copied(h264, pts_from_dts),
    "joined.ts": joined,
    "started_midway.ts": started_midway,
    "my clip 视频 %d.mp4": h264,
}


@pytest.fixture(scope="module", params=CLIPS)
def clip(request, tmp_path_factory):
    path = CLIPS[request.param](tmp_path_factory.mktemp("clip") / request.param)
    return path, plain_decode(path)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    path = h264(tmp_path_factory.mktemp("plain") / "plain.mp4")
    return path, plain_decode(path)


@pytest.fixture
def decoded(monkeypatch):
    """Every picture that any decoder gives."""
    seen, decode = [], PacketReader._decode

    def watched(self, packet):
        found = decode(self, packet)
        seen.extend(picture.pts for picture in found)
        return found

    monkeypatch.setattr(PacketReader, "_decode", watched)
    return seen


@settings(max_examples=8)
@given(requests=st.lists(st.lists(st.integers(0, 999), max_size=8), min_size=2, max_size=5))
def test_frames_are_those_of_a_plain_decode_however_they_are_reached(clip, requests):
    path, truth = clip
    with Video(path) as video:
        assert len(video) == len(truth)
        for request in requests:
            indices = np.array(request, int) % len(truth)
            assert np.array_equal(video.get_batch(indices), truth[indices])


def test_whole_clip_and_its_facts(clip):
    path, truth = clip
    with Video(path) as video:
        assert np.array_equal(list(video.iter_frames(range(len(video)))), truth)
        assert video.size == truth.shape[1:3] and video.fps == 25
        assert video.times[0] == 0 and (np.diff(video.times) > 0.039).all()
        assert not video.problems or path.name == "joined.ts"


def test_shortcuts_hold_for_ordinary_files(clip, decoded):
    path, truth = clip
    if len(truth) >= 200:
        assert np.array_equal(Video(path).get_batch([len(truth) - 20]), truth[[-20]])
        assert len(decoded) < 75


def test_decord_gives_the_same_frames_or_refuses(clip):
    pytest.importorskip("decord")
    path, truth = clip
    try:
        video = Video(path, decoder="decord")
    except VideoError as error:
        assert path.name in str(error) and 'decoder="av"' in str(error)
        assert path.name not in ("b_frames.mp4", "long.mp4", "vp9.webm", "mpeg4.avi")
        return
    indices = np.random.default_rng(0).integers(0, len(truth), 12)
    assert len(video) == len(truth)
    assert np.abs(video.get_batch(indices).astype(int) - truth[indices]).mean(axis=(1, 2, 3)).max() < 3


def test_decord_is_imported_only_on_request(plain):
    script = (
        "import sys; from vidbench.video.reader import Video; Video(sys.argv[1]); assert 'decord' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, plain[0]], check=True)


def test_missing_decord_is_named(plain, monkeypatch):
    monkeypatch.setitem(sys.modules, "decord", None)
    with pytest.raises(SettingsError, match="not installed"):
        Video(plain[0], decoder="decord")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_times_at_a_variable_frame_rate(tmp_path, suffix):
    stamps = np.cumsum([10_000] + [40] * 10 + [200] * 10 + [20] * 9)
    video = Video(h264(tmp_path / f"variable{suffix}", count=30, stamps=stamps.tolist()))
    assert video.times == pytest.approx((stamps - stamps[0]) / 1000)
    assert video.fps == pytest.approx(29 / 2.58)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_are_upright(tmp_path, turns, mirrored):
    def tag(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    path = h264(tmp_path / "phone.mp4", count=3, prepare=tag)
    upright = np.rot90(plain_decode(path), turns, axes=(1, 2))[:, :, :: -1 if mirrored else 1]
    video = Video(path)
    assert video.size == upright.shape[1:3]
    assert np.array_equal(video.get_batch(range(3)), upright)
    assert video.get_batch([0], size=(20, 30)).shape == (1, 20, 30, 3)


@pytest.mark.parametrize("size", [(96, 130), (24, 32), (31, 45)])
def test_resizing_keeps_the_picture_in_place(tmp_path, size):
    def ramps(height, width):
        y, x = np.meshgrid((np.arange(height) + 0.5) / height, (np.arange(width) + 0.5) / width, indexing="ij")
        return 60 + 120 * np.stack([x, y, (x + y) / 2], axis=-1)

    path = h264(tmp_path / "ramps.mp4", "qp=1", frames=[ramps(HEIGHT, WIDTH).round().astype(np.uint8)])
    assert np.abs(Video(path).get_batch([0], size)[0] - ramps(*size)).mean() < 2.5


def test_the_main_stream_is_read(tmp_path):
    with av.open(tmp_path / "two.mkv", "w") as container:
        streams = [container.add_stream("mpeg4", 25, width=side, height=side) for side in (16, 64)]
        for stream in streams:
            container.mux(stream.encode(av.VideoFrame.solid(stream.cctx.width, stream.cctx.height)) + stream.encode())
    assert Video(tmp_path / "two.mkv").size == (64, 64)


def test_one_frame_after_another_decodes_each_once(plain, decoded):
    path, truth = plain
    video = Video(path)
    assert np.array_equal([video.get_batch([n])[0] for n in range(len(video))], truth)
    assert len(decoded) == len(truth) + 1


def test_a_long_video_is_not_decoded_or_held(tmp_path, decoded):
    def repeated(packets):
        span = len(packets) * packets[0].duration
        for lap in range(400):
            for old in packets:
                new = av.Packet(bytes(old))
                new.pts, new.dts = old.pts + lap * span, old.dts + lap * span
                new.time_base, new.is_keyframe = old.time_base, old.is_keyframe
                yield new

    source = h264(tmp_path / "short.mp4")
    path, truth = remux(source, tmp_path / "long.mp4", repeated), plain_decode(source)
    tracemalloc.start()
    video = Video(path)
    indices = np.linspace(0, len(video) - 1, 40).astype(int)
    batch = video.get_batch(indices)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(video) == 20_000 and np.array_equal(batch, truth[indices % 50])
    assert len(decoded) < 40 * 12 and peak < 400 * len(video)


def test_threads_children_and_copies_read_independently(plain):
    path, truth = plain
    video = Video(path)
    with ThreadPoolExecutor(4) as threads:
        assert np.array_equal([batch[0] for batch in threads.map(video.get_batch, np.arange(50)[:, None])], truth)

    video.get_batch([3])
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not np.array_equal(video.get_batch([4, 45]), truth[[4, 45]]))
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert np.array_equal(video.get_batch([4, 49]), truth[[4, 49]])
    assert np.array_equal(pickle.loads(pickle.dumps(video)).get_batch([17]), truth[[17]])


@pytest.mark.skipif(sys.platform != "linux", reason="counts files in /proc")
def test_no_file_stays_open(plain):
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    with Video(plain[0]) as video:
        video.get_batch([5])
    Video(plain[0]).get_batch([5])
    assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208


@pytest.mark.parametrize("name", ["b_frames.mp4", "open_gop.mkv", "mpeg4.avi", "vp9.webm", "no_b_frames.flv"])
def test_a_file_cut_short_gives_what_it_has(tmp_path, name):
    path = CLIPS[name](tmp_path / name)
    whole, truth = Video(path), plain_decode(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 5])
    video = Video(path)
    assert 5 < len(video) < len(whole)
    assert np.array_equal(video.get_batch(range(len(video) - 3)), truth[: len(video) - 3])
    assert video.get_batch([-1]).shape == (1, HEIGHT, WIDTH, 3)
    assert len(video.problems) == 1 and f"{name} is cut short" in video.problems[0]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv"])
def test_a_slow_video_is_not_taken_for_one_cut_short(tmp_path, suffix):
    video = Video(h264(tmp_path / f"slides{suffix}", count=9, stamps=range(0, 18_000, 2000)))
    assert video.times[-1] == 16 and not video.problems


def test_a_hole_in_a_file_is_reported_and_counted(tmp_path):
    path = h264(tmp_path / "holed.mp4")
    hole = PacketReader(path).table[[14, 17]]["position"].astype(int)
    content = bytearray(path.read_bytes())
    content[hole[0] : hole[1]] = bytes(hole[1] - hole[0])
    path.write_bytes(content)
    video, truth = Video(path), plain_decode(path)
    assert len(video) == len(truth) < 50 and "holed.mp4 is damaged" in video.problems[0]
    assert np.array_equal(video.get_batch([40, 3]), truth[[40, 3]])


def test_a_frame_that_is_lost_unforeseen_is_an_error_and_not_a_neighbour(tmp_path):
    path = encode(tmp_path / "lossless.mov", "png", pix_fmt="rgb24")
    truth, content = plain_decode(path), bytearray(path.read_bytes())
    content[int(PacketReader(path).table["position"][20])] = 0
    path.write_bytes(content)
    video = Video(path)
    with pytest.raises(VideoError, match=r"lossless.mov is damaged: frame 20, at 0.80 s"):
        video.get_batch([19, 20])
    assert np.array_equal(video.get_batch([21]), truth[[21]])


def test_a_file_that_changes_under_the_reader(tmp_path):
    video = Video(h264(tmp_path / "clip.mp4"))
    video.close()
    h264(tmp_path / "clip.mp4", "qp=40")
    with pytest.raises(VideoError, match=r"clip\.mp4 has changed"):
        video.get_batch([30])


def sound_only(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())


def blanked(path):
    content = h264(path).read_bytes()
    start = content.index(b"mdat") + 4
    path.write_bytes(content[:start] + bytes(len(content) - start))


def playlist(text):
    def write(path):
        h264(path.with_name("other.ts"), count=5)
        path.write_text(text)

    return write


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("absent.mp4", lambda path: None, "does not exist"),
        ("empty.mp4", lambda path: path.touch(), "is empty"),
        ("page.mp4", lambda path: path.write_text("<html>Not found</html>"), "not a video"),
        ("notes.txt", lambda path: path.write_text("Remember the milk.\n" * 200), "not a video"),
        ("song.m4a", sound_only, "audio only"),
        ("headless.mov", lambda path: path.write_bytes(h264(path).read_bytes()[:3000]), "cut off"),
        ("blank.mp4", blanked, "no picture that decodes"),
        ("pipe.mp4", lambda path: os.mkfifo(path), "pipe or a device"),
        ("folder", lambda path: path.mkdir(), "no frames"),
        ("list.mp4", playlist("ffconcat version 1.0\nfile other.ts\n"), "not followed"),
        ("list.m3u8", playlist("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n"), "followed"),
    ],
)
@pytest.mark.parametrize("decoder", ["av", "decord"])
def test_unreadable_files_are_named_with_the_cause(tmp_path, name, make, cause, decoder):
    make(tmp_path / name)
    with pytest.raises(VideoError, match=f"{name}.*{cause}"):
        Video(tmp_path / name, decoder)


def test_a_path_is_never_a_protocol(plain, tmp_path, monkeypatch):
    path, truth = plain
    for address in (f"file://{path}", f"concat:{path}|{path}"):
        with pytest.raises(VideoError, match="does not exist"):
            Video(address)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "concat:clip.mp4").write_bytes(path.read_bytes())
    assert len(Video("concat:clip.mp4")) == len(truth)


def test_bad_requests(plain):
    video = Video(plain[0])
    with pytest.raises(IndexError, match="no frame -51"):
        video.get_batch([-51])
    with pytest.raises(TypeError, match="whole numbers"):
        video.get_batch([1.5])
    with pytest.raises(ValueError, match="ascending"):
        video.iter_frames([2, 1])
    with pytest.raises(SettingsError, match="height, width"):
        video.get_batch([0], size=224)


@pytest.mark.parametrize("pattern", ["img_{:05}.png", "{}.bmp", "Frame {}.PNG", "clip7-{:03}.jpg"])
def test_a_folder_of_frames(tmp_path, pattern):
    frames = np.stack([cv2.blur(picture, (9, 9)) for picture in pictures(12)])
    for number, frame in enumerate(frames, 1):
        cv2.imwrite(tmp_path / pattern.format(number), frame[..., ::-1])
    video = Video(tmp_path)
    assert (len(video), video.fps, video.size, video.problems) == (12, 25, (HEIGHT, WIDTH), ())
    distances = np.abs(video.get_batch([10, 1, 9])[:, None].astype(int) - frames).mean(axis=(2, 3, 4))
    assert list(distances.argmin(1)) == [10, 1, 9]
    assert distances.min(1).max() <= (6 if pattern.endswith("jpg") else 0)
    assert video.get_batch([0], (20, 30)).shape == (1, 20, 30, 3)


def test_real_clips(real_data):
    folder = real_data / "clips"
    patterns = ["awkward/*.avi", "awkward/av1*", "awkward/discard*", "awkward/*non_zero*", "speed/*Lipstick*"]
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        truth, video = plain_decode(path), Video(path)
        assert len(video) == len(truth) and not video.problems
        for indices in np.random.default_rng(0).integers(0, len(truth), (4, 6)):
            assert np.array_equal(video.get_batch(indices), truth[indices]), path.name
