"""Each extractor against its network run the plain way, and local weights that travel with a run."""

import ast
import os
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from torchvision.models.optical_flow import raft_large

from vidbench.backbones.i3d import I3D, load_i3d
from vidbench.backbones.images import ImageNetwork, load_pretrained
from vidbench.backbones.two_stream import TwoStreamEncoder
from vidbench.core.errors import DataError, RunError
from vidbench.data.records import Dataset, Record
from vidbench.features.extract import ExtractionSettings, extract_features
from vidbench.features.load import features_for
from vidbench.features.pipeline import Pipeline
from vidbench.features.prepare import prepare_features
from vidbench.features.recipe import Recipe, parse_streams
from vidbench.features.settings import FeatureSettings
from vidbench.features.source import FeatureSource
from vidbench.methods.vctn.experiment import VideoExperiment
from vidbench.methods.vctn.model import VideoClassifier
from vidbench.methods.vctn.settings import VCTNSettings
from vidbench.training.runs import start_run
from vidbench.training.settings import MachineSettings
from vidbench.video.flow import flow_picture, raft_estimator
from vidbench.video.reader import Video
from vidbench.video.writer import write_video

CPU = torch.device("cpu")
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def pan(tmp_path_factory):
    """16 frames of 80x64 at 25 fps, of a texture that moves left by a pixel a frame."""
    texture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)).resize((96, 64))
    path = tmp_path_factory.mktemp("videos") / "pan.mp4"
    write_video(path, (np.asarray(texture)[:, n : n + 80].copy() for n in range(16)), 25)
    return path


def frames_of(path, indices):
    with Video(path) as video:
        return video.get_batch(indices)


def rows_of(path, features, **options):
    machine = MachineSettings(device="cpu", precision="fp32")
    return torch.from_numpy(features_for([Record("x", path)], features, machine=machine, **options)["x"].rows)


def pixels(frames, side, resample):
    """The usual preprocessing, done with PIL, of frames of 80x64."""
    left = round((side * 80 // 64 - side) / 2)
    crops = [
        Image.fromarray(x).resize((side * 80 // 64, side), resample).crop((left, 0, left + side, side)) for x in frames
    ]
    return (
        (torch.tensor(np.stack(crops)) / 255 - torch.tensor([0.485, 0.456, 0.406]))
        / torch.tensor([0.229, 0.224, 0.225])
    ).movedim(-1, 1)


def timm_weights(folder, name, **options):
    torch.manual_seed(0)
    model = timm.create_model(name, **options).eval()
    save_file(model.state_dict(), folder / f"{name}.safetensors")
    return model, folder / f"{name}.safetensors"


@pytest.mark.parametrize("name", ["resnet10t", "test_vit", "test_efficientnet"])
@torch.no_grad()
def test_timm_models(pan, tmp_path, name):
    model, weights = timm_weights(tmp_path, name, **{"zero_init_last": False} if name == "resnet10t" else {})
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = torch.stack([transform(Image.fromarray(frame)) for frame in frames_of(pan, [4, 12])])
    expected = model.forward_head(model.forward_features(images), pre_logits=True)
    rows = rows_of(pan, f"{name}(weights={weights})", step=0.32)
    assert (rows - expected).norm() < 2e-3 * expected.norm()
    assert rows_of(pan, f"{name}(weights={weights}, size=64)").shape == (1, rows.shape[1])


def test_timm_weights_with_gaps_are_refused(pan, tmp_path):
    model, weights = timm_weights(tmp_path, "test_resnet")
    state, whole = model.state_dict(), rows_of(pan, f"test_resnet(weights={weights})")
    for name, faulty in {
        "prefixed": {f"backbone.{key}": x for key, x in state.items()},
        "parameters": {key: x.detach() for key, x in model.named_parameters()},
    }.items():
        save_file(faulty, path := tmp_path / f"{name}.safetensors")
        with pytest.raises(DataError, match=rf"{name}\.safetensors does not hold weights .* Missing key"):
            rows_of(pan, f"test_resnet(weights={path})")
        with pytest.raises(DataError, match="Missing key"):
            load_pretrained(ImageNetwork("test_resnet", channels=12), str(path))
    save_file({key: x for key, x in state.items() if "num_batches" not in key} | {"spare": torch.ones(1)}, weights)
    assert torch.equal(rows_of(pan, f"test_resnet(weights={weights})"), whole)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts new weights behind a name, in a hub cache of the test's own. Nothing is downloaded."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def publish(repository, commit):
        folder = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"
        (snapshot := folder / "snapshots" / commit).mkdir(parents=True)
        if repository == "someone/dino":
            transformers.Dinov2Model(transformers.Dinov2Config(**TINY, image_size=28)).save_pretrained(snapshot)
        else:
            timm.models.save_for_hf(timm.create_model("test_resnet"), snapshot, safe_serialization=True)
        (folder / "refs").mkdir(exist_ok=True)
        (folder / "refs/main").write_text(commit)

    return publish


@pytest.mark.parametrize(
    ("repository", "line"),
    [
        ("someone/dino", "dinov2(someone/dino)"),
        ("someone/resnet", "hf-hub:someone/resnet"),
        ("timm/test_resnet.r160_in1k", "test_resnet"),
    ],
)
def test_other_weights_behind_a_name_reach_no_run_or_store(pan, tmp_path, publish, capsys, repository, line):
    publish(repository, "a" * 40)
    dataset = Dataset("one", [Record("x", pan, split="train")])
    settings = FeatureSettings(features=line, run_dir=tmp_path / "run", device="cpu")
    into_store = ExtractionSettings(features=line, features_dir=tmp_path / "store", device="cpu")
    _, features = prepare_features(settings, "clips", dataset)
    features.source.keep(settings.run_dir)
    before = features["x"].rows
    extract_features(into_store, dataset)

    publish(repository, "b" * 40)
    later = features_for(dataset.records, line)
    assert not np.allclose(later["x"].rows, before, atol=0.01)
    with pytest.raises(RunError, match="were revision aaaaaaa and are now bbbbbbb"):
        later.source.keep(settings.run_dir)

    assert np.array_equal(FeatureSource.load(settings.run_dir).features_of(pan, device="cpu").rows, before)
    assert np.array_equal(extract_features(into_store, Dataset("another", [Record("y", pan)]))["y"].rows, before)
    assert np.array_equal(prepare_features(settings, "clips", dataset)[1]["x"].rows, before)
    assert "Loading weights" not in capsys.readouterr().err


def test_libraries_of_models_wait_until_they_are_needed():
    script = """
import sys
import vidbench.features.settings
assert "torch" not in sys.modules
from vidbench.backbones.two_stream import TwoStreamEncoder
from vidbench.features.prepare import recipe_for
TwoStreamEncoder("convnet_4", "convnet_4")
assert len(recipe_for("dinov2 + flow + xclip", None, pooled=True).revisions) == 3
assert not {"timm", "transformers", "huggingface_hub", "torch._dynamo"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_bf16_gives_nearly_the_same_rows(pan, tmp_path):
    _, weights = timm_weights(tmp_path, "resnet10t")
    recipe, rows = Recipe(parse_streams(f"frame=resnet10t(weights={weights}, size=96) + motion")), []
    for precision in ("fp32", "bf16"):
        with Pipeline(recipe, "cpu", precision) as pipeline:
            rows.append(pipeline.extract(pan, recipe.streams)["frame"].rows)
    assert rows[1].dtype == np.float32 and 0 < np.linalg.norm(rows[0] - rows[1]) < 0.03 * np.linalg.norm(rows[0])


@torch.no_grad()
def test_dinov2(pan, tmp_path):
    model = transformers.Dinov2Model(transformers.Dinov2Config(**TINY, image_size=28)).eval()
    model.save_pretrained(tmp_path)
    tokens = model(pixels(frames_of(pan, [8]), 112, Image.Resampling.BICUBIC)).last_hidden_state
    expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)
    torch.testing.assert_close(rows_of(pan, f"dinov2({tmp_path})"), expected, atol=2e-3, rtol=0)

    with pytest.raises(DataError, match="is a dinov2 model, not xclip"):
        rows_of(pan, f"xclip({tmp_path})")
    model.save_pretrained(tmp_path, state_dict={k: x for k, x in model.state_dict().items() if "cls_token" not in k})
    with pytest.raises(DataError, match=r"lacks the weights embeddings\.cls_token"):
        rows_of(pan, f"dinov2({tmp_path})")


@torch.no_grad()
def test_xclip(pan, tmp_path):
    vision = {**TINY, "intermediate_size": 16, "image_size": 64, "num_frames": 4}
    vision |= {"mit_hidden_size": 16, "mit_intermediate_size": 16, "mit_num_attention_heads": 2}
    config = transformers.XCLIPConfig(text_config=TINY, vision_config=vision, projection_dim=16, prompt_layers=1)
    model = transformers.XCLIPModel(config).eval()
    model.save_pretrained(tmp_path)
    clip = pixels(frames_of(pan, [2, 6, 10, 14]), 64, Image.Resampling.BILINEAR)
    expected = model.get_video_features(clip[None]).pooler_output
    torch.testing.assert_close(rows_of(pan, f"xclip({tmp_path})", pooled=True), expected, atol=1e-3, rtol=0)


def prepared(path, features):
    """What the network is given for the only row of a video."""
    (extractor,) = parse_streams(features).values()
    encoder = extractor.load(CPU)
    with Video(path) as video:
        (indices,) = encoder.choose(video, np.array([0.32]), 0.64)
        return encoder.prepare(np.stack([encoder.crop(x) for x in video.get_batch(indices)]), video.times[indices])


@pytest.mark.parametrize("method", ["dis", "tvl1"])
def test_the_flow_stream_sees_velocity(pan, tmp_path, method):
    _, weights = timm_weights(tmp_path, "test_resnet")
    picture = prepared(pan, f"flow(test_resnet, weights={weights}, size=64, method={method})")
    expected = flow_picture(np.float32([-25 / 64, 0]))
    np.testing.assert_allclose(np.median(picture, axis=(0, 1, 2)), expected, atol=3)


def test_raft(pan):
    torch.manual_seed(0)
    network, frames = raft_large().eval(), frames_of(pan, [0, 5])
    padded = (
        torch.from_numpy(np.pad(frames, [(0, 0), (0, 64), (0, 48), (0, 0)], "edge")).permute(0, 3, 1, 2) / 127.5 - 1
    )
    with torch.no_grad():
        expected = network(padded[:1].contiguous(), padded[1:].contiguous())[-1][0].permute(1, 2, 0)[:64, :80]
    np.testing.assert_allclose(raft_estimator(network.state_dict())(*frames), expected, atol=1e-2)


def seeded_i3d_state(channels):
    """Weights in piergiaj's layout, with variances small enough for BatchNorm's epsilon to matter."""
    with torch.device("meta"):
        shapes = {key.capitalize(): x.shape for key, x in I3D(channels).state_dict().items() if x.ndim}
    rng, state = np.random.default_rng(0), {}
    for key, shape in sorted(shapes.items()):
        values = torch.from_numpy(rng.random(shape, np.float32) - 0.5)
        if "conv3d.weight" in key:
            state[key] = values * (0.24 / np.prod(shape[1:])) ** 0.5
        else:
            state[key] = {"weight": 1 + values / 5, "running_var": 0.01 + values / 500}.get(
                key.split(".")[-1], values / 50
            )
    return state


def as_viashin(state):
    names = {"b0": "branch_0", "b1a": "branch_1.0", "b1b": "branch_1.1", "b2a": "branch_2.0", "b2b": "branch_2.1"}
    names |= {"b3b": "branch_3.1", "bn": "batch3d"}
    return {".".join(names.get(part, part) for part in key.lower().split(".")): x for key, x in state.items()}


def seeded_clip(channels):
    return torch.from_numpy(np.random.default_rng(1).random((1, channels, 16, 224, 224), np.float32) * 2 - 1)


# The sums of each quarter of the features that each port's own model class gives for these weights and this clip.
@pytest.mark.parametrize(
    ("channels", "layout", "expected"),
    [(3, dict, [195.75, 140.366, 107.683, 188.819]), (2, as_viashin, [373.823, 311.958, 275.633, 352.31])],
)
@torch.no_grad()
def test_i3d_equals_both_ports(channels, layout, expected):
    features = load_i3d(layout(seeded_i3d_state(channels)), channels, "seeded")(seeded_clip(channels))
    assert features.view(4, -1).sum(1).tolist() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("port", ["piergiaj", "viashin"])
@pytest.mark.parametrize(("stream", "channels"), [("rgb", 3), ("flow", 2)])
def test_i3d_takes_the_published_keys(real_data, port, stream, channels):
    lines = (real_data / f"weights-layout/i3d_keys_{port}_{stream}.txt").read_text().splitlines()
    state = {
        line.split("\t")[0]: torch.tensor(float(n)).expand(ast.literal_eval(line.split("\t")[1]))
        for n, line in enumerate(lines)
    }
    loaded = [x for x in load_i3d(state, channels, port).state_dict().values() if x.ndim]
    assert len({float(x.flatten()[0]) for x in loaded}) == len(loaded) == len(state) - 2


def test_i3d_streams(pan, tmp_path):
    state = seeded_i3d_state(3)
    torch.save({f"module.{key}": x for key, x in state.items()}, tmp_path / "rgb.pt")
    crops = [Image.fromarray(x).resize((320, 256), Image.Resampling.BILINEAR) for x in frames_of(pan, range(16))]
    clip = torch.tensor(np.stack(crops)[None, :, 16:240, 48:272]).movedim(-1, 1) / 255 * 2 - 1
    with torch.no_grad():
        expected = load_i3d(state, 3, "seeded")(clip)
    assert (rows_of(pan, f"i3d({tmp_path / 'rgb.pt'})") - expected).norm() < 1e-3 * expected.norm()

    torch.save(as_viashin(seeded_i3d_state(2)), tmp_path / "flow.pt")
    flow = prepared(pan, f"i3d_flow({tmp_path / 'flow.pt'})")
    assert flow.shape == (16, 224, 224, 2) and flow.dtype == np.float32
    np.testing.assert_allclose(np.median(flow, axis=(1, 2)), [[-4 / 20, 0]] * 16, atol=0.02)


@torch.no_grad()
def test_a_vctn_run(pan, tmp_path):
    settings = VCTNSettings(run_dir=tmp_path / "my run (2)", frame_size=(64, 80), crop=48, segments=2)
    architecture, dataset = {"spatial": "convnet_4", "temporal": "convnet_4"}, Dataset("none", [])
    encoder = TwoStreamEncoder(**architecture).eval()
    given = {"dataset": dataset, "model": encoder, "architecture": architecture, "views": settings}
    with start_run(settings, dataset, VideoExperiment(settings=settings, **given).facts()) as run:
        run.write_weights(VideoClassifier(encoder, 0).state_dict())
    snippets = frames_of(pan, [2, 3, 4, 5, 6, 10, 11, 12, 13, 14])[:, 8:56, 16:64].reshape(1, 2, 5, 48, 48, 3)
    torch.testing.assert_close(rows_of(pan, run.path), encoder(torch.from_numpy(snippets) / 255))

    source = features_for([Record("x", pan)], f"vctn('{run.path}')").source
    source.keep(tmp_path / "localizer")
    shutil.rmtree(run.path)
    with Pipeline(FeatureSource.load(tmp_path / "localizer").recipe, "cpu") as pipeline:
        assert pipeline.extract(pan, ["vctn"])["vctn"].rows.shape == (1, 64)


def test_local_weights_travel_from_store_to_run(pan, tmp_path, monkeypatch):
    _, weights = timm_weights(tmp_path, "test_resnet")
    line = f"frame=test_resnet(weights={weights}) + motion"
    expected = extract_features(ExtractionSettings(data=pan.parent, features=line, features_dir=tmp_path / "store"))[
        "pan"
    ]
    save_file({name: x + 1 for name, x in timm.create_model("test_resnet").state_dict().items()}, weights)
    retrained = Recipe(parse_streams(line))
    weights.unlink()

    store = (tmp_path / "store").rename(tmp_path / "copied")
    features = features_for([Record("pan")], store)
    features.source.keep(tmp_path / "run")
    assert np.array_equal(features.source.features_of("pan.mp4", features=store).rows, expected.rows)
    shutil.rmtree(store)
    run = (tmp_path / "run").rename(tmp_path / "moved")
    monkeypatch.setenv("VIDBENCH_CACHE", str(tmp_path / "another machine"))
    assert np.array_equal(FeatureSource.load(run).features_of(pan).rows, expected.rows)
    assert str(tmp_path) not in (run / "feature_source/source.json").read_text()

    with pytest.raises(RunError, match="weights option of 'frame' has changed"):
        FeatureSource(features.widths, retrained, step=0.64).keep(run)
    shutil.rmtree(run / "feature_source/local-weights")
    with pytest.raises(DataError, match="missing or have changed"):
        FeatureSource.load(run).features_of(pan)


def test_weights_never_run_code(pan, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"conv1.weight": Trap()}, tmp_path / "trap.pt")
    for extractor in ("i3d(weights=", "test_resnet(weights=", "flow(method=raft, raft_weights="):
        with pytest.raises(DataError, match=r"trap\.pt"):
            rows_of(pan, f"{extractor}{tmp_path / 'trap.pt'})")
    assert not (tmp_path / "ran").exists()


def test_the_default_features_know_actions(real_data):
    """This downloads DINOv2-small and ResNet-18."""
    folders = sorted((real_data / "ucf9/videos").iterdir())[::3]
    paths = [sorted(folder.glob("*.mp4"))[n] for folder in folders for n in (0, -1)]
    features = features_for([Record(path.stem, path) for path in paths], pooled=True)
    assert features.widths == {"frame": 768, "flow": 512}
    vectors = torch.nn.functional.normalize(torch.tensor(np.stack([v.pooled()["frame"] for v in features.values()])))
    cosines, classes = vectors @ vectors.T, torch.arange(6) // 2
    to_other_classes = cosines[classes[:, None] != classes].view(6, 4).mean(1)
    assert (cosines[range(6), [1, 0, 3, 2, 5, 4]] > to_other_classes).all()
