"""VCTN as a whole, against literal versions of the paper's equations."""

import copy
import math
from ast import literal_eval

import pytest
import torch

from vidbench.backbones.images import ImageNetwork, load_pretrained
from vidbench.backbones.two_stream import TwoStreamEncoder
from vidbench.core.errors import DataError, SettingsError
from vidbench.data.demo import write_demo
from vidbench.methods.load import load_model
from vidbench.methods.vctn.evaluate import evaluate, evaluation_dataset
from vidbench.methods.vctn.experiment import prepare
from vidbench.methods.vctn.settings import EvaluationSettings, VCTNSettings
from vidbench.methods.vctn.task import PretrainingTask
from vidbench.methods.vctn.train import run_experiment, train
from vidbench.training.loop import fit
from vidbench.training.runs import start_run

TINY = {"spatial": "convnet_4", "temporal": "convnet_4", "head_width": 16, "projection_width": 8, "test_clips": 1}
ON_CPU = {"device": "cpu", "precision": "fp32"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("clips"), "clips", (8, 4, 4))


def pretraining(settings, videos):
    experiment = prepare(settings)
    task, dataset = PretrainingTask(experiment.model, experiment), experiment.dataset
    task.validate = lambda epoch: {}
    return task, experiment.sampler(dataset.split("train")[:videos], random_views=2), dataset


def literal_byol_loss(online, predictor, target, first, second):
    def project(branch, view):
        return branch.projectors[0](branch.encoder(view))

    loss = 0
    for one, other in [(first, second), (second, first)]:
        for p, z in zip(predictor(project(online, one)), project(target, other).detach(), strict=True):
            loss = loss + (p / p.norm() - z / z.norm()).square().sum() / len(one)
    return loss


def test_training_equals_literal_byol_with_lars(table, tmp_path):
    recipe = {"epochs": 4, "warmup_epochs": 2, "batch_size": 8, "lr": 6.4, "weight_decay": 0.01, "target_decay": 0.9}
    shape = {"segments": 2, "frame_size": (36, 48), "crop": 32}
    settings = VCTNSettings(data=table, run_dir=tmp_path, preset="paper", **TINY, **ON_CPU, **recipe, **shape)
    task, sampler, dataset = pretraining(settings, 8)
    literal = copy.deepcopy(task.network)
    with start_run(settings, dataset) as run:
        fit(task, sampler, run, settings)

    online, predictor, target = literal.online, literal.predictors[0], literal.target
    trained = [*online.parameters(), *predictor.parameters()]
    velocities = [0] * len(trained)
    for step, factor in enumerate([0.5, 1, 1, 0.5]):
        views = sampler.batch(range(8), epoch=step)
        loss = literal_byol_loss(online, predictor, target, views.snippets(0), views.snippets(1))
        assert loss.item() == pytest.approx(run.history[step]["loss"], abs=1e-4)
        gradients = torch.autograd.grad(loss, trained)
        with torch.no_grad():
            for number, (w, g) in enumerate(zip(trained, gradients, strict=True)):
                update = 0.001 * w.norm() / (g.norm() + 0.01 * w.norm()) * (g + 0.01 * w) if w.ndim > 1 else g
                velocities[number] = 0.9 * velocities[number] + update
                w -= 6.4 * 8 / 256 * factor * velocities[number]
            tau = 1 - (1 - 0.9) * (1 + math.cos(math.pi * step / 4)) / 2
            for xi, theta in zip(target.parameters(), online.parameters(), strict=True):
                xi.copy_(tau * xi + (1 - tau) * theta)
    torch.testing.assert_close(
        dict(task.network.named_parameters()), dict(literal.named_parameters()), atol=1e-4, rtol=0
    )

    target_norm, online_norm = (branch.projectors[0][1] for branch in (task.network.target, task.network.online))
    assert target_norm.num_batches_tracked == 8 and not target_norm.running_mean.equal(online_norm.running_mean)


def test_paper_preset_takes_a_step_that_reaches_every_parameter(table, tmp_path):
    settings = VCTNSettings(data=table, run_dir=tmp_path, preset="paper", epochs=1, batch_size=2, segments=1, **ON_CPU)
    task, sampler, dataset = pretraining(settings, 2)
    for module in task.network.modules():  # timm starts each residual branch at zero, which delays its gradients a step
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(module.weight)
    reached = set()
    trainable = {name: weight for name, weight in task.named_parameters() if weight.requires_grad}
    for name, weight in trainable.items():
        weight.register_hook(lambda gradient, name=name: reached.add(name) if gradient.any() else None)
    before = task.network.predictors[0][0].weight.clone()
    with start_run(settings, dataset) as run:
        fit(task, sampler, run, settings)
    assert task.network.online.encoder.num_features == 2432 and 0 < run.history[0]["loss"] < 8
    assert reached == trainable.keys()
    assert not task.network.predictors[0][0].weight.equal(before)


@pytest.mark.parametrize("spatial", ["resnet50", "vit_small_patch16_224"])
def test_the_papers_other_spatial_networks(spatial):
    with torch.device("meta"):
        encoder = TwoStreamEncoder(spatial, motion="frames")
        assert encoder(torch.empty(1, 16, 5, 224, 224, 3)).shape == (1, encoder.num_features)


@pytest.mark.parametrize("size", ["T", "S"])
def test_released_vitae_layout_loads(real_data, tmp_path, size):
    lines = (real_data / "weights-layout" / f"vitae_{size}_keys.txt").read_text().splitlines()
    state = {name: torch.rand(literal_eval(shape)) for name, shape in (line.split("\t") for line in lines)}
    torch.save({"state_dict": state}, path := tmp_path / "vitae.pth.tar")
    network = ImageNetwork(f"vitae_{size.lower()}", pooling="mean")
    load_pretrained(network, str(path))
    assert network.body.reduce[1].attn.w.equal(state["layers.1.RC.attn.w"])
    assert network.body.cells[6].local[6].weight.equal(state["layers.2.NC.6.PCM.6.weight"])
    load_pretrained(ImageNetwork(network.name, channels=12, pooling="mean"), str(path))
    with pytest.raises(SettingsError, match="Set pooling to mean"):
        load_pretrained(ImageNetwork("vitae_t"), str(path))


def test_history_depends_on_the_seed_and_not_on_workers_or_the_cache(table, tmp_path):
    def history(name, **given):
        settings = VCTNSettings(data=table, run_dir=tmp_path / name, epochs=2, batch_size=4, **TINY, **ON_CPU, **given)
        return train(settings).history

    first = history("a", workers=0)
    assert history("b", workers=2, frame_cache_gb=0) == first != history("c", seed=1)


def test_an_experiment_that_is_run_again_starts_from_the_same_weights(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    experiment = prepare(VCTNSettings(data=table, epochs=1, **TINY, **ON_CPU))
    first, second = run_experiment(experiment), run_experiment(experiment)
    assert first.path != second.path and first.history == second.history


def test_pretraining_needs_no_labels_and_evaluation_keeps_its_splits(table, tmp_path):
    videos = table.parent / "videos"
    run = train(VCTNSettings(data=videos, run_dir=tmp_path / "run", epochs=1, **TINY, **ON_CPU))
    result = load_model(run).predict(videos / "clips_001.mp4")
    assert run.metrics == {} and result.labels == [] and result.neighbours[0]["video"] == "clips_001"
    with pytest.raises(DataError, match="two classes or more"):
        evaluate(EvaluationSettings(pretrained=run.path, run_dir=tmp_path / "none"))

    labels = tmp_path / "labels.csv"
    labels.write_text("video,label\n" + "".join(f"{path},{n % 2}\n" for n, path in enumerate(sorted(videos.iterdir()))))
    assert evaluation_dataset(EvaluationSettings(pretrained=run.path, data=labels, seed=5)).split_ids() == run.splits


def test_a_run_finetuned_on_other_data_classifies_after_a_move(table, tmp_path):
    pretrained = train(VCTNSettings(data=table, run_dir=tmp_path / "first", epochs=1, **TINY, **ON_CPU))
    other = write_demo(tmp_path / "other", "clips", (8, 0, 4), seed=1)
    given = {"epochs": 2, "validation_fraction": 0, "test_crops": 3, **ON_CPU}
    run = evaluate(EvaluationSettings(pretrained=pretrained.path, data=other, run_dir=tmp_path / "second", **given))
    assert run.metrics["test"].keys() >= {"finetuned_top1", "linear_top1", "R@1", "R@20"}
    assert all(not run.weights()[name].equal(old) for name, old in pretrained.weights().items() if "body" in name)

    expected = run.predictions["results"]["clips_009"]
    pretrained.path.rename(tmp_path / "gone")
    result = load_model(run.path.rename(tmp_path / "moved"), "cpu").predict(other.parent / "videos" / "clips_009.mp4")
    assert result.labels[0]["label"] == expected[0]["label"]
    assert result.labels[0]["score"] == pytest.approx(expected[0]["score"], abs=1e-3)
