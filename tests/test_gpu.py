"""The GPU path. What the meta device and the CPU's autocast can show runs everywhere, and the rest needs a GPU.

VIDBENCH_TEST_DEVICE=cpu rehearses those of the rest that don't need CUDA itself.
"""

import os
import sys
from unittest.mock import patch

import pytest
import tiny
import torch
from accelerate.utils import send_to_device
from torch.optim.optimizer import register_optimizer_step_post_hook

from vidbench.core.errors import RunError
from vidbench.data.records import Dataset, Record
from vidbench.methods.load import load_model
from vidbench.methods.vctn.settings import VCTNSettings
from vidbench.methods.vctn.train import train as train_vctn
from vidbench.training.devices import pick_device

DEVICE = pick_device(os.environ.get("VIDBENCH_TEST_DEVICE", "auto")).type
needs_gpu = pytest.mark.skipif(
    DEVICE == "cpu" and "VIDBENCH_TEST_DEVICE" not in os.environ, reason="this machine has no GPU"
)
needs_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="this machine has no CUDA GPU")
WITHOUT_SCST = [name for name in tiny.TRAINERS if name != "scst"]  # whose reward is computed on the host
STEADY = [name for name in WITHOUT_SCST if name != "finetune"]  # whose probe of nine videos magnifies any rounding
PAPER_NETWORKS = {"spatial": "vitae_t", "temporal": "resnet18", "objective": "byol", "recompute_activations": True}


class EnoughError(Exception):
    pass


@pytest.mark.parametrize(("trainer", "given"), [*((name, {}) for name in WITHOUT_SCST), ("vctn", PAPER_NETWORKS)])
def test_a_step_stays_on_its_device_and_reads_nothing_back(tmp_path, trainer, given):
    """A meta tensor has no values, so reading one fails, and so does mixing it with the CPU's."""

    def step_on_meta(task, examples, *_, **__):
        with patch("torch.autocast"):  # which the meta device lacks
            losses = task.to("meta").train()(send_to_device(examples.batch([0, 1], epoch=0), "meta"))
            losses["loss"].backward()
        task.after_step(0, 10)
        assert all(loss.is_meta and loss.shape == () for loss in losses.values())
        raise EnoughError

    tiny.parameters(trainer)  # pretrains, where that is needed, with the real loop
    module = sys.modules[tiny.TRAINERS[trainer][0].__module__]
    with patch.object(module, "fit", step_on_meta), pytest.raises(EnoughError):
        tiny.train(trainer, tmp_path, **given)


def first_loss(trainer, folder, **given):
    run = tiny.train(trainer, folder, epochs=1, batch_size=1000, **tiny.WITHOUT_CHANCE.get(trainer, {}), **given)
    return next(row["loss"] for row in run.history if "loss" in row)


@pytest.mark.parametrize("trainer", [*STEADY, "scst"])
def test_bf16_gives_nearly_the_loss_of_fp32(tmp_path, trainer):
    exact, mixed = (first_loss(trainer, tmp_path / name, precision=name) for name in ("fp32", "bf16"))
    assert mixed != exact and mixed == pytest.approx(exact, rel=0.05, abs=0.02)


@needs_gpu
@pytest.mark.parametrize("trainer", STEADY)
def test_the_gpu_has_the_cpus_loss(tmp_path, trainer):
    on_gpu = first_loss(trainer, tmp_path / "gpu", device=DEVICE)
    assert on_gpu == pytest.approx(first_loss(trainer, tmp_path / "cpu"), rel=0.01, abs=1e-3)


@needs_gpu
@pytest.mark.parametrize("precision", ["auto", pytest.param("fp16", marks=needs_cuda)])
@pytest.mark.parametrize("trainer", tiny.TRAINERS)
def test_a_run_resumes_on_the_gpu_and_predicts_on_either(tmp_path, trainer, precision):
    def stop_once_saved(*_):
        if (tmp_path / "history.jsonl").exists():
            raise EnoughError

    tiny.parameters(trainer)
    given = {"device": DEVICE, "precision": precision, "workers": 1}
    with register_optimizer_step_post_hook(stop_once_saved), pytest.raises(EnoughError):
        tiny.train(trainer, tmp_path, **given)
    run, video = tiny.train(trainer, tmp_path, **given), tiny.table("clips").parent / "videos/clips_000.mp4"
    on_gpu, on_cpu = (load_model(run, device).predict(video).cues()[:1] for device in (DEVICE, "cpu"))
    assert [cue.score for cue in on_gpu] == pytest.approx([cue.score for cue in on_cpu], abs=0.05)


@needs_cuda
@pytest.mark.parametrize("trainer", WITHOUT_SCST)
def test_the_second_step_never_waits_for_the_gpu(tmp_path, trainer):
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("in fp16, the loss scaler may read a value back")

    def watch_one_step(*_):
        if torch.cuda.get_sync_debug_mode():
            raise EnoughError
        torch.cuda.set_sync_debug_mode("error")

    tiny.parameters(trainer)
    try:
        with register_optimizer_step_post_hook(watch_one_step), pytest.raises(EnoughError):
            tiny.train(trainer, tmp_path, device="cuda", precision="bf16")
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_cuda
@pytest.mark.parametrize("trainer", STEADY)
def test_a_compiled_step_has_the_same_loss(tmp_path, trainer):
    plain, compiled = (first_loss(trainer, tmp_path / str(on), device="cuda", torch_compile=on) for on in (False, True))
    assert compiled == pytest.approx(plain, rel=0.01, abs=1e-3)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="this machine has fewer than two CUDA GPUs")
@pytest.mark.parametrize("trainer", STEADY)
def test_two_gpus_have_the_loss_of_one_even_with_batchnorm(tmp_path, trainer):
    one, two = (first_loss(trainer, tmp_path / str(count), device="cuda", devices=count) for count in (1, 2))
    assert two == pytest.approx(one, rel=0.01, abs=1e-3)


@needs_cuda
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_the_paper_preset_fits_24_gb_and_says_what_to_change_if_not(tmp_path, precision):
    if (total := torch.cuda.get_device_properties(0).total_memory) < 23 * 10**9:
        pytest.skip("this GPU has less than 24 GB")
    video = tiny.table("clips").parent / "videos/clips_000.mp4"
    dataset = Dataset("repeated", [Record(str(number), video, "train") for number in range(64)])
    given = {"preset": "paper", "run_dir": tmp_path, "epochs": 2, "batch_size": 64, "precision": precision}
    torch.cuda.set_per_process_memory_fraction(22 * 10**9 / total)  # CUDA itself takes some of the rest
    try:
        with pytest.raises(RunError, match="Set micro_batch"):
            train_vctn(VCTNSettings(**given, micro_batch=64, recompute_activations=False), dataset)
        assert 0 < train_vctn(VCTNSettings(**given), dataset).history[-1]["loss"] < 8
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
