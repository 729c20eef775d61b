"""Feature extraction: its speed beside a plain loop, what the default streams cost, and a linear probe on them.

python benchmarks/features.py speed [STEP...]
python benchmarks/features.py costs
python benchmarks/features.py probe
"""

from timing import compare, data_folder, print_table  # isort: skip

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from PIL import Image

from vidbench.data.load import load_dataset
from vidbench.data.splits import assign_splits
from vidbench.features.load import features_for
from vidbench.features.pipeline import Pipeline
from vidbench.features.recipe import DEFAULT_STEP, Recipe, parse_streams
from vidbench.features.rows import frames_at, row_times
from vidbench.features.views import probe_scores
from vidbench.training.devices import autocast
from vidbench.video.reader import Video

MODEL = "resnet18.a1_in1k"


@torch.inference_mode()
def plain_loop(path: Path, wanted: list[int], model: torch.nn.Module, transform: Callable) -> np.ndarray:
    """OpenCV, PIL transforms, batches of 16 and fp32. Frames that are not wanted are decoded but not converted."""
    capture, rows, batch = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), [], []
    for index in range(wanted[-1] + 1):
        capture.grab()
        if index in wanted:
            batch.append(transform(Image.fromarray(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB))))
        if len(batch) == 16 or index == wanted[-1]:
            rows.append(model(torch.stack(batch)))
            batch = []
    capture.release()
    return torch.cat(rows).numpy()


def time_one(path: Path, step: float, model: torch.nn.Module) -> tuple[str, dict[str, float], str]:
    """The case's name, each contender's CPU seconds, and a line on how they compare."""
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with Video(path) as video:
        wanted = frames_at(video.times, row_times(video.duration, step)).tolist()
    frames, rows = torch.randint(256, (len(wanted), 1, 224, 224, 3), dtype=torch.uint8), {}
    images = torch.randn(len(wanted), 3, 224, 224)
    with Pipeline(Recipe(parse_streams(f"frame={MODEL}"), step), "cpu") as pipeline:
        network = pipeline.encoder("frame").network

        @torch.inference_mode()
        def stock_backbone() -> None:
            for batch in images.split(16):
                model(batch)

        def our_backbone() -> None:
            with torch.inference_mode(), autocast(pipeline.device):
                for batch in frames.split(pipeline.batch_frames):
                    network(batch)

        contenders = {
            "plain loop": lambda: rows.update(plain=plain_loop(path, wanted, model, transform)),
            "vidbench": lambda: rows.update(ours=pipeline.extract(path, ["frame"])["frame"].rows),
            "timm's backbone alone": stock_backbone,
            "our backbone alone": our_backbone,
        }
        seconds = compare(contenders, rounds=3, warm_up=False)
    cosine = torch.cosine_similarity(torch.from_numpy(rows["plain"]), torch.from_numpy(rows["ours"])).min()
    name = f"{path.name}, {len(wanted)} rows of {step} s"
    stock, ours = (seconds["vidbench"] / seconds[f"{whose} backbone alone"] - 1 for whose in ("timm's", "our"))
    return name, seconds, f"{name}: {stock:+.0%} on timm's backbone, {ours:+.0%} on ours; least cosine {cosine:.5f}"


def speed(*steps: str) -> None:
    model = timm.create_model(MODEL, pretrained=True, num_classes=0).eval()
    paths = [data_folder() / "clips/speed" / name for name in ("kinetics.mp4", "bunny_720p.mp4")]
    cases = [time_one(path, float(step), model) for step in steps or (DEFAULT_STEP, 0.2) for path in paths]
    print_table("ResNet-18 on frames", {name: seconds for name, seconds, _ in cases}, baseline="plain loop")
    print("", *(line for _, _, line in cases), sep="\n")


def costs() -> None:
    path = data_folder() / "clips/speed/kinetics.mp4"
    for line, step in [
        ("appearance + motion", DEFAULT_STEP),
        ("dinov2", DEFAULT_STEP),
        ("flow", DEFAULT_STEP),
        ("xclip", None),
    ]:
        with Pipeline(recipe := Recipe(parse_streams(line), step), "cpu") as pipeline:
            (seconds,) = compare({line: partial(pipeline.extract, path, recipe.streams)}, rounds=1).values()
        print(f"{line}{'' if step else ', pooled'}: {seconds:.2f} CPU s for 10 s of video")


def probe() -> None:
    dataset = assign_splits(load_dataset(data_folder() / "ucf9"))
    print(probe_scores(dataset, features_for(dataset.records, pooled=True)))


if __name__ == "__main__":
    commands: dict[str, Callable] = {"speed": speed, "costs": costs, "probe": probe}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
