"""Made-up features with actions planted at known times, on which the localizer trains in a second or two."""

import json

import numpy as np

CLASSES, STEP, WIDTH = ("dive", "jump", "throw"), 0.5, 12


def planted_rows(rng, length, actions):
    """Noise, in which each of `actions` (class number, first row, one past the last) adds its class's signature."""
    rows = 0.3 * rng.normal(size=(length, WIDTH))
    for label, first, end in actions:
        rows[first:end, label] += 2
        rows[first:end] += 0.3 * rng.normal(size=(end - first, WIDTH))
    return rows.astype(np.float32)


def write_planted(folder):
    """Write features and annotations for 36 videos, of which every sixth has no action. Return the JSON's path."""
    rng, database = np.random.default_rng(0), {}
    (folder / "features").mkdir(parents=True)
    for number in range(36):
        starts = [] if number % 6 == 5 else [int(rng.integers(2, 8)), int(rng.integers(22, 28))]
        actions = [(number // 2 % 3, start, start + int(rng.integers(6, 10))) for start in starts]
        np.save(folder / f"features/video_{number}.npy", planted_rows(rng, 40, actions))
        database[f"video_{number}"] = {
            "subset": "training" if number < 24 else "validation" if number < 30 else "testing",
            "duration": 40 * STEP,
            "annotations": [{"label": CLASSES[label], "segment": [a * STEP, b * STEP]} for label, a, b in actions],
        }
    (folder / "annotations.json").write_text(json.dumps({"database": database}))
    return folder / "annotations.json"


def quick_settings(folder, **changes):
    """Keyword settings for a short run on what `write_planted` put in `folder`."""
    paths = {"data": folder / "annotations.json", "features": folder / "features", "run_dir": folder / "run"}
    return paths | {"epochs": 16, "batch_size": 4, "lr": 1e-2, "width": 16, "snippets": 40, "snapshots": 2} | changes
