"""Feature extraction beside a plain loop and the bare work, what the default streams cost, and a linear probe on them.

python benchmarks/features.py          the timings
python benchmarks/features.py probe    the probe, which first extracts 1,214 videos
"""

from timing import compare, data_folder, print_rows, print_table  # isort: skip

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.fx.experimental.optimization import fuse
from torchvision import transforms

from vidbench.backbones.images import IMAGENET_MEAN, IMAGENET_STD
from vidbench.backbones.winograd import use_winograd
from vidbench.data.load import load_dataset
from vidbench.data.records import Record
from vidbench.data.splits import assign_splits
from vidbench.features.load import features_for
from vidbench.features.pipeline import Pipeline
from vidbench.features.recipe import Recipe, parse_streams
from vidbench.features.rows import frames_at, row_times
from vidbench.features.settings import DEFAULT_STEP
from vidbench.features.views import probe_scores
from vidbench.video.reader import Video

RESNET = "resnet18.a1_in1k"
KINETICS, BUNNY = (data_folder() / "clips/speed" / name for name in ("kinetics.mp4", "bunny_720p.mp4"))
Network = Callable[[Tensor], Tensor]


def stock_resnet() -> tuple[Network, Callable]:
    model = timm.create_model(RESNET, pretrained=True, num_classes=0).eval()
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def stock_dinov2() -> tuple[Network, Callable]:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")

    def network(images: Tensor) -> Tensor:
        tokens = model(images).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)

    steps = [transforms.Resize(112, Image.Resampling.BICUBIC), transforms.CenterCrop(112), transforms.ToTensor()]
    return network, transforms.Compose([*steps, transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)])


def plain_loop(path: Path, wanted: list[int], network: Network, transform: Callable) -> np.ndarray:
    """OpenCV, PIL transforms, batches of 16 and fp32. Frames that are not wanted are decoded but not converted."""
    capture, rows, batch = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), [], []
    for index in range(wanted[-1] + 1):
        capture.grab()
        if index in wanted:
            batch.append(transform(Image.fromarray(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB))))
        if len(batch) == 16 or index == wanted[-1]:
            rows.append(network(torch.stack(batch)))
            batch = []
    capture.release()
    return torch.cat(rows).numpy()


def time_video(path: Path, pipeline: Pipeline, network: Network, transform: Callable) -> tuple[dict[str, float], float]:
    """Each contender's CPU seconds, and the least cosine between our rows and the plain loop's."""
    with Video(path) as video:
        wanted = frames_at(video.times, row_times(video.duration, DEFAULT_STEP)).tolist()
    crop, rows = pipeline.encoder("frame").crop, {}
    images = torch.randn(len(wanted), 3, crop.height, crop.width)

    def bare_work() -> None:
        with Video(path) as video:
            video.get_batch(wanted)
        for batch in images.split(16):
            network(batch)

    contenders = {
        "plain loop": lambda: rows.update(plain=plain_loop(path, wanted, network, transform)),
        "vidbench": lambda: rows.update(ours=pipeline.extract(path, ["frame"])["frame"].rows),
        "decoding and the stock network": bare_work,
    }
    seconds = compare(contenders, rounds=2, warm_up=False)
    return seconds, float(torch.cosine_similarity(*map(torch.from_numpy, rows.values())).min())


def extraction() -> None:
    cases, cosines = {}, []
    for name, stock in {"dinov2": stock_dinov2(), RESNET: stock_resnet()}.items():
        with Pipeline(Recipe(parse_streams(f"frame={name}")), "cpu", "fp32") as pipeline:
            for path in (KINETICS, BUNNY):
                cases[f"{name}, {path.name}"], cosine = time_video(path, pipeline, *stock)
                cosines.append(cosine)
    print_table(f"A row every {DEFAULT_STEP} s", cases, baseline="plain loop")
    print(f"\nThe least cosine with a row of the plain loop's is {min(cosines):.5f}.")


def winograd() -> None:
    model = timm.create_model(RESNET, num_classes=0).eval().to(memory_format=torch.channels_last)
    networks, cases = {"direct": fuse(model), "Winograd": use_winograd(fuse(model))}, {}
    for size in (112, 224):
        images = torch.randn(8, size, size, 3).movedim(-1, 1)
        cases[f"8 images of {size}"] = compare({name: partial(each, images) for name, each in networks.items()}, 3)
    print_table("ResNet-18 with BatchNorm folded", cases, baseline="direct")


def costs() -> None:
    rows = []
    for line, step in [("flow", DEFAULT_STEP), ("xclip", None), ("appearance + motion", DEFAULT_STEP)]:
        with Pipeline(recipe := Recipe(parse_streams(line), step), "cpu") as pipeline:
            (seconds,) = compare({line: partial(pipeline.extract, KINETICS, recipe.streams)}, rounds=1).values()
        rows.append([line if step else f"{line}, pooled", f"{seconds:.2f}"])
    print_rows(f"The other default streams, on {KINETICS.name}", ["streams", "CPU s"], rows)


def time_files(count: int, shape: tuple[int, int]) -> dict[str, float]:
    records = [Record(f"video_{number}", duration=10) for number in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        for record in records:
            np.save(f"{folder}/{record.id}.npy", np.ones(shape, np.float32))
        contenders = {
            "np.load and isfinite": lambda: [np.isfinite(np.load(file)).all() for file in Path(folder).glob("*.npy")],
            "vidbench": partial(features_for, records, folder),
        }
        return compare(contenders, rounds=3, warm_up=False)


def published() -> None:
    sizes = {2000: (16, 32), 200: (200, 1024)}
    cases = {f"{count:,} files of {shape}": time_files(count, shape) for count, shape in sizes.items()}
    print_table("Matching, reading and checking synthetic .npy files", cases, baseline="np.load and isfinite")


def probe() -> None:
    dataset = assign_splits(load_dataset(data_folder() / "ucf9"))
    print(probe_scores(dataset, features_for(dataset.records, pooled=True)))


if __name__ == "__main__":
    if sys.argv[1:] == ["probe"]:
        probe()
    else:
        with torch.inference_mode():
            for timings in (extraction, winograd, costs, published):
                timings()
