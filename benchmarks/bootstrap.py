"""One bootstrap resample of detection mAP, against scoring a test set in which the drawn videos are really repeated.

The detections are synthetic, at the sizes of THUMOS14's and ActivityNet's test sets.
"""

from timing import compare, print_table  # isort: skip

import numpy as np

from vidbench.methods.localizer.rescore import weighted_map
from vidbench.metrics.detection import Detections
from vidbench.metrics.detection_scores import DetectionScores

SIZES = {"THUMOS14": (213, 20, 16, 1000), "ActivityNet": (4926, 200, 2, 100)}  # videos, classes, and a video's spans
TIOU = np.linspace(0.1, 0.7, 7).tolist()


def detections(rng: np.random.Generator, videos: int, classes: int, each: int) -> Detections:
    owners = np.repeat(np.arange(videos), each)
    segments = rng.uniform([0, 2], [200, 20], (len(owners), 2)).cumsum(1)
    return Detections(owners, owners % classes, segments, rng.random(len(owners)))


def repeated(found: Detections, drawn: np.ndarray, each: int) -> Detections:
    """The detections of the `drawn` videos, with each draw as a video of its own."""
    copies = found[(each * drawn[:, None] + np.arange(each)).ravel()]
    return Detections(np.repeat(np.arange(len(drawn)), each), copies.labels, copies.segments, copies.scores)


def measure(videos: int, classes: int, true: int, proposed: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    truth, guesses = (detections(rng, videos, classes, each) for each in (true, proposed))
    names = [list(map(str, range(count))) for count in (classes, videos)]
    scores, drawn = DetectionScores(guesses.ranked(), truth, *names, TIOU), rng.integers(videos, size=videos)

    def literal() -> list[float]:
        return DetectionScores(
            repeated(guesses, drawn, proposed).ranked(), repeated(truth, drawn, true), *names, TIOU
        ).map

    def weighted() -> np.ndarray:
        return weighted_map(scores, np.bincount(drawn, minlength=videos))

    assert np.allclose(literal(), weighted(), rtol=0, atol=1e-10)
    return compare({"repeat and score": literal, "vidbench": weighted}, rounds=3)


if __name__ == "__main__":
    times = {name: measure(*size) for name, size in SIZES.items()}
    print_table("One resample of mAP at seven thresholds", times, baseline="repeat and score")
