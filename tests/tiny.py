"""Every trainer on a few synthetic videos, at a size that takes about a second."""

from contextlib import ExitStack
from functools import cache
from unittest.mock import patch

from vidbench.core.files import cache_dir
from vidbench.data.demo import write_demo
from vidbench.methods.localizer import train as localizer
from vidbench.methods.localizer.settings import LocalizerSettings
from vidbench.methods.masked_transformer import train as masked_transformer
from vidbench.methods.masked_transformer.settings import MaskedTransformerSettings
from vidbench.methods.mivc import train as mivc
from vidbench.methods.mivc.settings import MIVCSettings
from vidbench.methods.vctn import train as vctn
from vidbench.methods.vctn.evaluate import evaluate
from vidbench.methods.vctn.settings import EvaluationSettings, VCTNSettings

_ANY = {"device": "cpu", "precision": "fp32", "workers": 0}
_FEATURES = {"features": "appearance + motion"}
_VCTN = {"epochs": 3, "batch_size": 3, "spatial": "convnet_2", "temporal": "convnet_2", "head_width": 8}
_VCTN |= {"projection_width": 8, "frame_size": (24, 32), "crop": 24, "test_clips": 1, "test_crops": 1}
_MIVC = _FEATURES | {"hidden": 8, "factors": 4, "embedding": 8, "detector_hidden": 4, "attributes": 8, "beam_width": 2}
_MIVC |= {"batch_size": 15, "least_steps": 1, "scst_batch_size": 3, "scoring_tokenizer": "words"}
_DENSE = _FEATURES | {"width": 8, "feed_forward": 8, "heads": 1, "layers": 1, "neighbours": 2, "min_count": 1}

TRAINERS = {  # the function, its settings, its videos, and the sizes
    "vctn": (vctn.train, VCTNSettings, "clips", _VCTN),
    "finetune": (evaluate, EvaluationSettings, "clips", {"epochs": 4, "batch_size": 3}),
    "localizer": (
        localizer.train,
        LocalizerSettings,
        "untrimmed",
        _FEATURES | {"epochs": 8, "batch_size": 2, "width": 4, "snippets": 20, "snapshots": 2},
    ),
    "mivc": (mivc.train, MIVCSettings, "clips", _MIVC | {"epochs": 4, "scst_epochs": 0}),
    "scst": (mivc.train, MIVCSettings, "clips", _MIVC | {"epochs": 1, "scst_epochs": 4}),
    "masked_transformer": (
        masked_transformer.train,
        MaskedTransformerSettings,
        "untrimmed",
        _DENSE | {"epochs": 3, "batch_size": 2},
    ),
}
WITHOUT_CHANCE = {  # dropout and noise are drawn anew on each device
    "localizer": {"dropout": 0, "snippet_dropout": 0},
    "mivc": {"dropout": 0, "detector_dropout": 0, "mixup": False, "feature_noise": 0},
    "masked_transformer": {"dropout": 0, "feature_dropout": 0},
}
_SIZES = {"clips": (9, 2, 2), "untrimmed": (5, 1, 1)}


@cache
def table(videos):
    """The annotations of the "clips" or the "untrimmed" videos, which are drawn once for all the tests."""
    folder = cache_dir("tiny") / videos
    found = folder / "annotations.csv"
    return found if found.exists() else write_demo(folder, videos, _SIZES[videos])


def parameters(trainer):
    """The settings of `trainer`, as a notebook would be given them."""
    *_, videos, sizes = TRAINERS[trainer]
    given = {"data": table(videos), **_ANY, **sizes}
    if trainer == "finetune":
        given["pretrained"] = cache_dir("tiny") / "pretrained"
        if not (given["pretrained"] / "metrics.json").exists():
            train("vctn", given["pretrained"])
    return given


def train(trainer, run_dir, **changes):
    """Train or resume. Captions are not scored at the end, since Java would take far longer than the training."""
    function, kind, *_ = TRAINERS[trainer]
    with ExitStack() as stack:
        stack.enter_context(patch("vidbench.methods.mivc.evaluate.full_scores", return_value={}))
        stack.enter_context(patch.object(masked_transformer, "score", return_value=({}, {})))
        return function(kind(**parameters(trainer) | changes, run_dir=run_dir))
