"""MIVC's test CIDEr on real data with the default settings, and what SCST and beam search add to it.

python benchmarks/mivc_accuracy.py msvd|msrvtt1k [SEED...]
"""

import copy
import sys
import tempfile

from timing import cpu_seconds, data_folder  # isort: skip

import pandas as pd
from msvd import msvd770, msvd_file

from vidbench.methods.load import load_model
from vidbench.methods.mivc.evaluate import best_captions
from vidbench.methods.mivc.settings import MIVCSettings
from vidbench.methods.mivc.task import CrossEntropyTask
from vidbench.methods.mivc.train import Training
from vidbench.metrics.captions import METRICS, score_captions
from vidbench.training.checkpoints import load_checkpoint


def measure(name: str, seed: int, folder: str) -> dict[str, float]:
    if name == "msvd":
        settings = MIVCSettings(preset="small", features=msvd_file("features770.npz"), seed=seed, run_dir=folder)
    else:
        settings = MIVCSettings(data=data_folder() / name, seed=seed, run_dir=folder)
    training = Training(settings, msvd770() if name == "msvd" else None)
    start = cpu_seconds()
    run = training.fit()
    seconds = cpu_seconds() - start

    test, model = training.held_out["test"], load_model(run).model
    task = CrossEntropyTask(model, settings, training.vocabulary, validation=None)
    truth = {record.id: record.captions for record in training.dataset.split("test")}

    def cider(width: int) -> float:
        captions = map(training.vocabulary.decode, best_captions(model, test.features, width, settings.length_penalty))
        return score_captions(truth, dict(zip(test.ids, captions, strict=True)), with_meteor=False).corpus["CIDEr"]

    scores = {metric: run.metrics["test"][metric] for metric in METRICS[3:]}
    scores["CIDEr of the baseline"] = run.metrics["baseline"]["CIDEr"]
    first_stage = load_checkpoint(run.path / "checkpoint/train.safetensors", task).best_weights
    load_checkpoint(run.path / "checkpoint/scst.safetensors", task)
    last_weights = copy.deepcopy(task.state_dict())
    for stage, weights in (("before SCST", first_stage), ("after all SCST", last_weights)):
        task.load_state_dict(weights)
        model.grounding.weight = 0.0
        scores[f"CIDEr {stage}: greedy"] = cider(1)
        scores[f"CIDEr {stage}: beam 5"] = cider(5)
        model.grounding.weight = settings.grounding
        scores[f"CIDEr {stage}: beam {settings.beam_width}, grounded"] = cider(settings.beam_width)
    return {label: 100 * score for label, score in scores.items()} | {"CPU seconds to train and score": seconds}


def main(name: str, *seeds: str) -> None:
    columns = {}
    for seed in map(int, seeds or "012"):
        with tempfile.TemporaryDirectory() as folder:
            columns[f"seed {seed}"] = measure(name, seed, folder)
    table = pd.DataFrame(columns)
    print(table.assign(mean=table.mean(axis=1)).round(1).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
