"""Captioning and training at the paper's size, against the way of salesforce/densecap.

    python benchmarks/masked_transformer.py [--sample 200]

densecap is written for PyTorch 0.4 and is not on PyPI, so the baselines are plain versions of its way on vidbench's own
layers. The features and the weights are random, and every caption runs to 20 words.
"""

import argparse

from timing import compare, print_table  # first, so that torch starts with one thread

# isort: split
import numpy as np
import torch

from vidbench.features.rows import VideoFeatures, centres
from vidbench.methods.masked_transformer.batches import AnnotatedVideo, Batch, TrainingWindows
from vidbench.methods.masked_transformer.decoder import Search
from vidbench.methods.masked_transformer.losses import losses
from vidbench.methods.masked_transformer.masks import binary_mask
from vidbench.methods.masked_transformer.model import Layout, MaskedTransformer, pad
from vidbench.methods.masked_transformer.reading import Reading
from vidbench.methods.masked_transformer.settings import MaskedTransformerSettings
from vidbench.text.vocabulary import END, START, Vocabulary

SETTINGS = MaskedTransformerSettings(preset="paper-youcook2")
LAYOUT = Layout({"appearance": 2048, "flow": 1024}, 480, 1, SETTINGS.anchor_lengths or ())
VOCABULARY = Vocabulary(tuple(f"w{number}" for number in range(1000)))
PROPOSALS, GROUP = 200, 10
EVENTS = 6  # YouCook2 has about so many in a video's first 480 rows


@torch.no_grad()
def caption_by_reencoding(model: MaskedTransformer, rows: np.ndarray, segments: np.ndarray) -> None:
    """An encoder pass for each proposal, and the video's keys and values made anew for each word."""
    window, present = pad([rows], LAYOUT)
    embedded = model.encoder.embed(window, present)
    for masks in binary_mask(torch.from_numpy(segments), len(rows)).split(GROUP):
        layers = [embedded * masks[..., None]]
        for layer in model.encoder.layers:
            layers.append(layer(layers[-1]) * masks[..., None])
        tokens, pasts = torch.full((len(masks), 1), START), None
        for _ in range(SETTINGS.max_words):
            logits, pasts = model.decoder(tokens, model.decoder.remember(layers[1:], present), masks, pasts)
            tokens = logits.argmax(-1)


def caption_with_sharing(model: MaskedTransformer, rows: np.ndarray, segments: np.ndarray) -> None:
    reading = Reading(model, rows)
    reading.describe(reading.given(segments), Search(SETTINGS.max_words))


def time_captions(model: MaskedTransformer, rows: np.ndarray, sample: int) -> dict[str, float]:
    segments = np.sort(np.random.default_rng(0).uniform(0, len(rows), (PROPOSALS, 2)))
    model.eval().decoder.words.bias.data[END] = -100
    contenders = {
        "densecap's way": lambda: caption_by_reencoding(model, rows, segments[:sample]),
        "vidbench": lambda: caption_with_sharing(model, rows, segments),
    }
    seconds = compare(contenders, rounds=1, warm_up=False)
    seconds["densecap's way"] *= PROPOSALS / sample
    return seconds


def time_step(model: MaskedTransformer, video: VideoFeatures) -> dict[str, float]:
    events = np.array([(20 + 75 * number, 45 + 80 * number) for number in range(EVENTS)], dtype=float)
    captions = [" ".join(VOCABULARY.words[: SETTINGS.max_words - 1])] * EVENTS

    def windows(videos: list[AnnotatedVideo]) -> TrainingWindows:
        return TrainingWindows(videos, {"video": video}, LAYOUT, VOCABULARY, SETTINGS)

    by_video = windows([AnnotatedVideo("video", len(video), events, captions)])
    by_event = windows([AnnotatedVideo("video", len(video), event[None], captions[:1]) for event in events])
    optimizer = torch.optim.SGD(model.train().parameters(), SETTINGS.lr, SETTINGS.momentum, nesterov=True)

    def step(batch: Batch) -> None:
        losses(model, batch, SETTINGS)["loss"].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), SETTINGS.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()

    step(by_video.batch([0], 0))  # the first step also makes the optimiser's buffers
    contenders = {
        "densecap's way": lambda: step(by_event.batch(range(EVENTS), 0)),
        "vidbench": lambda: step(by_video.batch([0], 0)),
    }
    return compare(contenders, rounds=1, warm_up=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sample", type=int, default=GROUP, help="time the slow way on so many, and scale up")
    sample = parser.parse_args().sample

    torch.manual_seed(0)
    model = MaskedTransformer(SETTINGS, LAYOUT, len(VOCABULARY))
    streams = {name: torch.randn(LAYOUT.window, width).numpy() for name, width in LAYOUT.streams.items()}
    video = VideoFeatures(streams, centres(LAYOUT.window, 0.5), LAYOUT.window / 2)
    scaled = f" (the slow way scaled from {sample})" * (sample != PROPOSALS)
    rows = {
        f"a training step over {EVENTS} events": time_step(model, video),
        f"captioning {PROPOSALS} proposals{scaled}": time_captions(model, video.rows, sample),
    }
    print_table("The Masked Transformer at the paper's size", rows, baseline="densecap's way")


if __name__ == "__main__":
    main()
