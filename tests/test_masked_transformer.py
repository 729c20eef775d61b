"""The Masked Transformer against densecap's anchors and PyTorch's plain decoder, and whole runs on synthetic data."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from vidbench.backbones.positions import position_codes
from vidbench.core.errors import RunError, SettingsError
from vidbench.core.segments import tiou
from vidbench.data.demo import write_demo
from vidbench.features.rows import VideoFeatures, centres
from vidbench.methods.load import load_model
from vidbench.methods.masked_transformer.anchors import YOUCOOK2_LENGTHS, assign, make_anchors
from vidbench.methods.masked_transformer.batches import AnnotatedVideo, TrainingWindows
from vidbench.methods.masked_transformer.decoder import Search
from vidbench.methods.masked_transformer.losses import event_loss, losses
from vidbench.methods.masked_transformer.model import Layout, MaskedTransformer, pad
from vidbench.methods.masked_transformer.reading import Reading
from vidbench.methods.masked_transformer.selection import Proposals, long_list, short_list
from vidbench.methods.masked_transformer.settings import MaskedTransformerSettings
from vidbench.methods.masked_transformer.train import train
from vidbench.methods.masked_transformer.windows import cover, territories, visible_parts, window_for
from vidbench.metrics.dense_files import read_cues
from vidbench.metrics.events import segments_of
from vidbench.text.vocabulary import END, FIRST_WORD, PAD, START, Vocabulary
from vidbench.widgets.show import show

TINY = {"width": 32, "feed_forward": 32, "heads": 1, "layers": 1}


def test_positive_anchors_are_densecaps(real_data):
    anchors = make_anchors(YOUCOOK2_LENGTHS, 480)
    for video in json.loads((real_data / "dense/anchor_assignment.json").read_text()).values():
        events = np.array(video["segments"]) / video["sec_per_frame"]
        inside = np.flatnonzero(events[:, 1] <= 482)  # densecap drops the events that end after its one window
        rules = {"positive_tiou": 0.7, "negative_tiou": 0.3, "add_best": False}
        positive = assign(anchors, events[inside], video["n_frames"], **rules).positive
        found = {
            str(event): np.flatnonzero(row).tolist() for event, row in zip(inside, positive, strict=True) if row.any()
        }
        assert found == video["positives"]


@given(st.integers(1, 3000), st.integers(2, 500), st.integers(1, 3), st.floats(0, 1), st.floats(0.01, 1))
def test_every_event_is_taught_somewhere_and_short_ones_are_whole_in_their_territory(rows, size, step, place, share):
    windows, length = cover(rows, size, step), share * rows
    event = place * (rows - length) + np.array([0, length])
    assert windows[0].start == 0 and windows[-1].end >= rows
    assert any(visible_parts(window, event[None])[1][0] for window in windows)
    holder = window_for(event, windows)
    assert holder.rows <= size and holder.start <= event[0] + 1e-9 and event[1] <= holder.end + 1e-9
    if length <= size // 2 * step:
        first, last = territories(windows)[windows.index(holder)]
        assert first <= event.mean() <= last


@given(
    st.lists(st.tuples(st.floats(0, 50), st.floats(0.5, 30), st.floats(0, 1)), min_size=1, max_size=30), st.floats(0, 1)
)
def test_the_short_list_is_ordered_and_the_long_one_has_no_copies(triples, threshold):
    starts, lengths, probabilities = np.array(triples).T
    segments = np.stack([starts, starts + lengths], axis=1)
    proposals = Proposals(segments, probabilities, segments, np.full(len(segments), None))
    short, long = short_list(proposals, threshold).segments, long_list(proposals, 20).segments
    assert len(short) and (np.diff(short.ravel()) >= 0).all() and (np.diff(short) > 0).all()
    assert np.triu(tiou(long[:, None], long), 1).max() <= 0.9


def plain_layer(layer, settings):
    """PyTorch's own decoder layer, with the weights of ours."""
    plain = nn.TransformerDecoderLayer(settings.width, settings.heads, batch_first=True, bias=False).eval()
    video = layer.video_attention
    plain.self_attn.in_proj_weight, plain.self_attn.out_proj.weight = layer.word_input.weight, layer.word_output.weight
    plain.multihead_attn.in_proj_weight.data = torch.cat([video.query.weight, video.key.weight, video.value.weight])
    plain.multihead_attn.out_proj.weight = video.output.weight
    plain.linear1, _, plain.linear2 = layer.feed_forward
    plain.norm1, plain.norm2, plain.norm3 = layer.norms
    return plain


@pytest.mark.parametrize("focus", [False, True])
@torch.no_grad()
def test_cached_shared_decoding_equals_the_plain_form(focus):
    torch.manual_seed(0)
    settings, layout = MaskedTransformerSettings(width=32, focus=focus), Layout({"appearance": 6}, 40, 1, (5, 11))
    model, rows = MaskedTransformer(settings, layout, 60).eval(), torch.randn(33, 6).numpy()
    for layer in model.decoder.layers:
        for parameter in layer.video_attention.parameters():
            parameter.mul_(5)  # so that the words depend on the video
    reading = Reading(model, rows)
    descriptions = reading.describe(long_list(reading.propose(), 8), Search(max_words=6))
    assert len({tuple(description.tokens) for description in descriptions}) > 3

    layers = [plain_layer(layer, settings) for layer in model.decoder.layers]
    for description in descriptions:
        encoded, mask, tokens = model(*pad([rows], layout)).layers, torch.from_numpy(description.gated), [START]
        while len(tokens) <= 6 and tokens[-1] != END:
            words = model.decoder.words.weight[tokens] * math.sqrt(32) + position_codes(torch.arange(len(tokens)), 32)
            for layer, video in zip(layers, encoded, strict=True):
                causal = nn.Transformer.generate_square_subsequent_mask(len(tokens))
                bias = (mask + 0.01).log().expand(len(tokens), -1) if focus else None
                words = layer(words, mask[:, None] * video[0], tgt_mask=causal, memory_mask=bias)
            logits, allowed = model.decoder.words(words[-1]), [END] * (len(tokens) > 1) + list(range(FIRST_WORD, 60))
            tokens.append(max(allowed, key=logits.__getitem__))
        assert [token for token in description.tokens if token != PAD] == tokens[1:]


def two_windows(negatives):
    """A model, and a batch whose second window holds no event."""
    settings = MaskedTransformerSettings(preset="article", negatives=negatives, samples=4, **TINY)
    layout, vocabulary = Layout({"appearance": 3}, 40, 1, (5, 9)), Vocabulary(("chop",))
    features = {"soup": VideoFeatures({"appearance": np.ones((60, 3), np.float32)}, centres(60, 1), 60)}
    examples = TrainingWindows(
        [AnnotatedVideo("soup", 60, np.array([[2.0, 11]]), ["chop"])], features, layout, vocabulary, settings
    )
    return MaskedTransformer(settings, layout, len(vocabulary)), examples, settings


@pytest.mark.parametrize("negatives", ["hardest", "random"])
def test_as_many_negatives_are_chosen_as_positives(negatives):
    _, examples, settings = two_windows(negatives)
    batch = examples.batch([0, 1], epoch=0)
    logits = torch.randn(batch.negative.shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
    lowered = torch.autograd.grad(event_loss(logits, batch, settings).value, logits)[0] > 0
    assert lowered.sum(1).tolist() == [len(batch.positives), settings.samples] and batch.negative[lowered].all()
    are_hardest = logits[0, lowered[0]].min() > logits[0, batch.negative[0] & ~lowered[0]].max()
    assert are_hardest == (negatives == "hardest")


@pytest.mark.parametrize("negatives", ["all", "hardest", "random"])
def test_a_batch_of_pure_background_still_trains(negatives):
    model, examples, settings = two_windows(negatives)
    parts = losses(model, examples.batch([1], epoch=0), settings)
    assert parts["event"] > 0 and parts["caption"] == parts["mask"] == parts["offset"] == 0


CAPTIONS = ["chop the onion", "fry the bacon", "stir the soup"]
STEP = 0.52


def kitchen(rows, events, generator):
    """Synthetic features in which each of `events`, (first row, last row, kind), lights up its channels."""
    streams = generator.normal(0, 0.2, (rows, 12)).astype(np.float32)
    for first, last, kind in events:
        streams[first:last, kind::3] += 1
    return streams


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Settings for a set laid out as YouCook2 is published, with no videos."""
    folder, generator, database = tmp_path_factory.mktemp("kitchen"), np.random.default_rng(0), {}
    (folder / "features").mkdir()
    for number, subset in enumerate(["training"] * 10 + ["validation"] * 2):
        firsts = np.arange(0, 600, 50) + generator.integers(0, 20, 12)
        events = [(int(first), int(first + generator.integers(14, 28)), generator.integers(3)) for first in firsts]
        for stream, rows in zip(["resnet", "bn"], np.split(kitchen(600, events, generator), [8], axis=1), strict=True):
            np.save(folder / f"features/dish{number}_{stream}.npy", rows)
        annotations = [{"segment": [a * STEP, b * STEP], "sentence": CAPTIONS[kind]} for a, b, kind in events]
        database[f"dish{number}"] = {"duration": 600 * STEP, "subset": subset, "annotations": annotations}
    (folder / "kitchen.json").write_text(json.dumps({"database": database}))
    return {"data": folder / "kitchen.json", "features": folder / "features", **TINY}


@pytest.fixture(scope="module")
def run(published, tmp_path_factory):
    recipe = {"epochs": 10, "batch_size": 1, "lr": 0.006, "dropout": 0, "feature_dropout": 0, "long_list": 30}
    return train(MaskedTransformerSettings(**published, **recipe, run_dir=tmp_path_factory.mktemp("run")))


def test_a_run_beats_its_baseline_and_needs_the_video(run):
    test, baseline = run.metrics["test"], run.metrics["baseline"]
    assert test["F1"] > 0.8 and test["SODA_c"] > 1.6 * baseline["SODA_c"]
    assert test["controls"]["true segments"]["ROUGE_L"] > 0.9
    assert test["controls"]["shuffled features"]["SODA_c"] < test["SODA_c"] / 2
    assert test["long_list"]["Recall"] >= test["Recall"] - 0.05
    assert [len(cues) for cues in read_cues(run.path / "long_list.json").values()] == [30, 30]


def test_events_past_row_480_and_across_every_edge_and_border_are_found_once(run):
    assert run.facts["layout"]["window"] == 480
    windows = cover(1200, 480)
    marks = {240, 480, 720, 960} | {360, 600, 840} | {1190}
    assert {window.start for window in windows[1:]} | {window.end for window in windows[:-1]} <= marks
    events = [(mark - 10, mark + 10, number % 3) for number, mark in enumerate(sorted(marks))]
    result = load_model(run).predict(features=kitchen(1200, events, np.random.default_rng(1)), duration=1200 * STEP)
    assert [event.caption for event in result.events] == [CAPTIONS[kind] for *_, kind in events]
    assert tiou(segments_of(result.cues()), STEP * np.array(events)[:, :2]).min() > 0.7


def test_a_run_on_imported_features_shows_its_videos_and_says_why_it_takes_none(run):
    view = show(run)
    shown = [event.cue for event in view.view.events]
    assert shown == read_cues(run.predictions)[view.list.value] and not view.view.player.has_video
    with pytest.raises(RunError, match="imported features"):
        load_model(run).predict("clip.mp4")


def test_the_article_recipe_starts_from_another_run(run, published, tmp_path):
    given = {**published, "preset": "article", "start_from": run.path, "epochs": 1, "long_list": 0, "run_dir": tmp_path}
    with pytest.raises(SettingsError, match=f"Set neighbours to {run.settings['neighbours']}"):
        train(MaskedTransformerSettings(**given))
    same = {
        "neighbours": run.settings["neighbours"],
        "focus": True,
        "shortcut": True,
        "anchor_lengths": run.facts["layout"]["anchor_lengths"],
    }
    assert train(MaskedTransformerSettings(**given, **same)).metrics["test"]["F1"] > 0.8


def test_a_moved_run_captions_a_video_file(tmp_path):
    table = write_demo(tmp_path / "data", "untrimmed", sizes=(2, 0, 1))
    recipe = {"preset": "paper-activitynet", "epochs": 2, "min_count": 1, "long_list": 0, **TINY}
    run = train(MaskedTransformerSettings(data=table, features="appearance", run_dir=tmp_path / "run", **recipe))
    [(video_id, scored)] = read_cues(run.predictions).items()
    video = shutil.move(tmp_path / f"data/videos/{video_id}.mp4", tmp_path / "new.mp4")
    shutil.rmtree(tmp_path / "data")
    model = load_model(shutil.move(run.path, tmp_path / "moved"))

    result = model.predict(video)
    assert result.video_id == "new" and result.cues() == scored
    for name in ("new.json", "new.csv"):
        result.save(tmp_path / name)
        assert [cue.text for cue in read_cues(tmp_path / name)["new"]] == [cue.text for cue in scored]
    result.save(tmp_path / "new.vtt")
    assert (tmp_path / "new.vtt").read_text().count("-->") == len(scored)
    assert [cue[:2] for cue in model.predict(video, segments=[("0:03", 7.5)]).cues()] == [(3, 7.5)]
    assert len(model.predict(video, proposals=25).events) == 25
    with pytest.raises(SettingsError, match="only one of"):
        model.predict(video, proposals=25, segments=[(0, 1)])
