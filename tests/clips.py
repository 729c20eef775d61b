"""Small videos in many containers and codecs, made with PyAV, and a plain decode to compare readers with."""

from fractions import Fraction

import av
import numpy as np

HEIGHT, WIDTH = 48, 64
TEXTURE = np.random.default_rng(0).integers(0, 256, (HEIGHT // 4, 128, 3), np.uint8).repeat(4, 0).repeat(4, 1)


def pictures(count):
    """A texture that slides by a pixel a frame, so that no frame is like its neighbours."""
    return (np.roll(TEXTURE, -n, axis=1)[:, :WIDTH].copy() for n in range(count))


def encode(path, codec, options=None, *, count=50, frames=None, stamps=None, pix_fmt="yuv420p", prepare=None):
    """Write a clip at 25 fps, or at `stamps` in milliseconds. `prepare(stream)` can set anything else."""
    frames = list(pictures(count) if frames is None else frames)
    with av.open(path, "w", container_options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        stream = container.add_stream(codec, 25, options={"g": "12"} | (options or {}))
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt, stream.cctx.thread_count = pix_fmt, 1
        if stamps is not None:
            stream.cctx.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for n, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = n if stamps is None else stamps[n]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def h264(path, parameters="", **keywords):
    options = {"preset": "veryfast", "x264-params": f"scenecut=0:bframes=3:b-adapt=0:{parameters}".rstrip(":")}
    return encode(path, "libx264", options, **keywords)


def hevc(path, parameters, **keywords):
    options = {"preset": "ultrafast", "x265-params": f"log-level=none:pools=none:frame-threads=1:{parameters}"}
    return encode(path, "libx265", options, **keywords)


def remux(source, path, edit=list):
    """Copy a clip's packets into another container, after `edit` has had its way with their list."""
    with av.open(source) as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in edit([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return path


def plain_decode(path):
    """Every picture of a front-to-back decode, as RGB."""
    frames = []
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.cctx.thread_count = 1
        for packet in container.demux(stream):
            try:
                frames += [frame.to_ndarray(format="rgb24") for frame in packet.decode()]
            except av.FFmpegError:
                continue
    return np.stack(frames)
