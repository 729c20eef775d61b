"""The speed of the localizer's training step, its proposals and detection mAP, at the size of THUMOS14.

pip install --no-deps mmaction2==1.2.0
python benchmarks/localizer.py [step] [proposals] [map]
"""

import importlib
import importlib.util
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

from timing import compare, data_folder, print_table

# isort: split
import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import nn

from vidbench.data.load import load_truth
from vidbench.data.records import Record
from vidbench.features.rows import VideoFeatures, row_times
from vidbench.methods.localizer.batches import LabelledVideos
from vidbench.methods.localizer.losses import losses
from vidbench.methods.localizer.model import LocalizerNetwork
from vidbench.methods.localizer.proposals import Activations, propose
from vidbench.methods.localizer.settings import LocalizerSettings
from vidbench.metrics.detection_scores import score_localization

Contenders = dict[str, Callable[[], object]]
STEP, WIDTH, CLASSES, UPSAMPLING = 0.64, 2048, 20, 24
COLA_PROPOSALS = LocalizerSettings(
    preset="paper-thumos14",
    cas_thresholds="0.025:0.025:0.225",
    attention_thresholds="0.1:0.025:0.9",
    margin=0.25,
    class_weight=0.2,
    nms_threshold=0.6,
)


def typical_videos(split: str, count: int) -> list[Record]:
    """THUMOS14's videos at evenly spaced quantiles of length."""
    records = sorted(load_truth([data_folder() / "thumos14/thumos14_gt.json"], split), key=lambda r: r.duration)
    return [records[int((number + 0.5) * len(records) / count)] for number in range(count)]


def steps() -> Contenders:
    """The plain step is only what ACM-Net's and CoLA's have in common. It has no attention, mining or other losses."""
    settings, rng = LocalizerSettings(preset="paper-thumos14"), np.random.default_rng(0)
    features = {}
    for record in typical_videos("validation", settings.batch_size):
        times = row_times(record.duration, STEP)
        features[record.id] = VideoFeatures(
            {"i3d": rng.random((len(times), WIDTH), np.float32)}, times, record.duration
        )
    examples = LabelledVideos(features, list(features), np.eye(len(features), CLASSES), settings)
    model, batch = LocalizerNetwork(WIDTH, CLASSES, settings), examples.batch(range(len(features)), epoch=0)
    optimizer = torch.optim.Adam(model.parameters(), settings.lr, weight_decay=settings.weight_decay, fused=True)

    def ours() -> None:
        optimizer.zero_grad()
        losses(model, batch, settings)["loss"].backward()
        optimizer.step()

    rows, windows, places = batch.videos
    stacked = rows[windows[places, 1]]
    plain = nn.Sequential(
        nn.Conv1d(WIDTH, WIDTH, 3, padding=1), nn.ReLU(), nn.Dropout(0.7), nn.Conv1d(WIDTH, CLASSES, 1)
    )
    plain_optimizer = torch.optim.Adam(plain.parameters(), settings.lr, weight_decay=settings.weight_decay)

    def plain_step() -> None:
        plain_optimizer.zero_grad()
        pooled = plain(stacked.mT).topk(settings.snippets // 8).values.mean(-1)
        nn.functional.cross_entropy(pooled, batch.labels).backward()
        plain_optimizer.step()

    return {"plain": plain_step, "vidbench": ours}


def noisy_truth(record: Record, rng: np.random.Generator) -> Activations:
    """Curves such as a good model gives: the true segments of each class, blurred, with noise."""
    times = row_times(record.duration, STEP)
    inside = np.zeros((len(times), len(record.labels)))
    for segment in record.segments:
        inside[(segment.start < times) & (times < segment.end), record.labels.index(segment.label)] = 1
    cas = 1 / (1 + np.exp(-gaussian_filter1d(5 * inside - 4 + 1.5 * rng.normal(size=inside.shape), 1, axis=0)))
    return Activations(times, record.duration, cas, cas.max(1, keepdims=True), np.full(len(record.labels), 0.5))


def plain_proposals(video: Activations, settings: LocalizerSettings) -> list[np.ndarray]:
    """CoLA's way: upsample, loop over classes, thresholds and runs, then suppress one proposal at a time."""
    grid = np.arange(len(video.times) * UPSAMPLING) * STEP / UPSAMPLING
    attention, kept = np.interp(grid, video.times, video.attention[:, 0]), []
    for label, class_score in enumerate(video.class_scores):
        cas, found = np.interp(grid, video.times, video.cas[:, label]), []
        for curve, thresholds in [(cas, settings.cas_thresholds), (attention, settings.attention_thresholds)]:
            for threshold in thresholds:
                above = np.flatnonzero(curve > threshold)
                for run in np.split(above, np.flatnonzero(np.diff(above) > 1) + 1) if len(above) else []:
                    first, end, reach = run[0], run[-1] + 1, int(settings.margin * len(run))
                    outside = np.concatenate([cas[max(first - reach, 0) : first], cas[end : end + reach]])
                    score = cas[first:end].mean() - (outside.mean() if len(outside) else 0)
                    found.append((score + settings.class_weight * class_score, grid[first], grid[end - 1]))
        left = np.array(sorted(found, reverse=True))
        while len(left):
            best, left = left[0], left[1:]
            shared = np.maximum(np.minimum(best[2], left[:, 2]) - np.maximum(best[1], left[:, 1]), 0)
            left = left[shared <= settings.nms_threshold * (best[2] - best[1] + left[:, 2] - left[:, 1] - shared)]
            kept.append(best)
    return kept


def proposals(videos: list[Activations]) -> Contenders:
    return {
        "plain": lambda: [plain_proposals(video, COLA_PROPOSALS) for video in videos],
        "vidbench": lambda: [propose(video, COLA_PROPOSALS) for video in videos],
    }


def mmaction_evaluator() -> type:
    """mmaction2's evaluator, imported without the rest of that package or its requirements."""
    if not (spec := importlib.util.find_spec("mmaction")):
        sys.exit("pip install --no-deps mmaction2==1.2.0")
    package = ModuleType("functional")
    package.__path__ = [str(Path(spec.origin).parent / "evaluation/functional")]
    sys.modules |= {"functional": package, "mmengine": MagicMock(), "mmengine.logging": MagicMock()}
    return importlib.import_module("functional.eval_detection").ActivityNetLocalization


def scorers(folder: Path, count: int) -> Contenders:
    """Each reads its files and scores `count` predictions, which are P-MIL's with a little noise."""
    thumos, rng = data_folder() / "thumos14", np.random.default_rng(0)
    real = json.loads((thumos / "thumos14_pred_pmil.json").read_bytes())["results"]
    entries = [(video, entry) for video, own in real.items() for entry in own]
    results: dict[str, list] = {video: [] for video in real}
    for video, entry in (entries[index] for index in rng.integers(len(entries), size=count)):
        segment = np.sort(entry["segment"] + rng.normal(0, 0.5, 2)).round(2).tolist()
        results[video].append({"label": entry["label"], "score": entry["score"] * rng.random(), "segment": segment})
    predictions, truth, their_truth = folder / "predictions.json", thumos / "thumos14_gt.json", folder / "truth.json"
    predictions.write_text(json.dumps({"results": results}))
    database = json.loads(truth.read_bytes())["database"]
    their_truth.write_text(json.dumps({f"v_{name}": v for name, v in database.items() if v["subset"] == "test"}))

    evaluator, tiou = mmaction_evaluator(), np.arange(1, 8) / 10
    contenders = {
        "mmaction2": lambda: evaluator(str(their_truth), str(predictions), tiou).evaluate()[1],
        "vidbench": lambda: score_localization(truth, predictions).average_map,
    }
    assert abs(contenders["mmaction2"]() - contenders["vidbench"]()) < 1e-3  # they break ties differently
    return contenders


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["step", "proposals", "map"]
    if "step" in chosen:
        print_table("A training step", {"16 videos, T = 750": compare(steps(), rounds=2, warm_up=False)}, "plain")
    if "proposals" in chosen:
        videos = [noisy_truth(record, np.random.default_rng(0)) for record in typical_videos("test", 20)]
        cases = {"20 videos": videos, "the shortest": videos[:1], "the longest": videos[-1:]}
        print_table("Proposals", {name: compare(proposals(each)) for name, each in cases.items()}, "plain")
    if "map" in chosen:
        with tempfile.TemporaryDirectory() as folder:
            rows = {f"{n:,} predictions": compare(scorers(Path(folder), n), 1, False) for n in (10_000, 100_000)}
        print_table("Detection mAP, files included", rows, "mmaction2")
