import csv
import json
import shutil

import numpy as np
import pytest
import torch

from vidbench.core.errors import DataError, RunError, SettingsError
from vidbench.data.demo import write_demo
from vidbench.methods.load import load_model
from vidbench.methods.mivc.rescore import rescore
from vidbench.methods.mivc.settings import MIVCSettings
from vidbench.methods.mivc.task import SelfCriticalTask
from vidbench.methods.mivc.train import Training, train
from vidbench.metrics.caption_files import score_caption_files
from vidbench.training.recorded import dataset_of
from vidbench.widgets.show import show

TINY = {"hidden": 32, "factors": 16, "embedding": 16, "detector_hidden": 16, "batch_size": 16, "lr": 0.02}
BRIEF = TINY | {"epochs": 1, "least_steps": 3, "scst_epochs": 1, "scoring_tokenizer": "words"}
ENGLISH = ["a cat runs", "a dog runs", "a cat sleeps", "a dog sleeps"]


def write_dataset(folder, captions):
    """Eight videos for each caption, as features in two streams, and the settings that name them."""
    rng = np.random.default_rng(0)
    rows, looks = [("video", "split", "caption")], rng.normal(size=(len(captions), 2, 12))
    for number in range(8 * len(captions)):
        copy, kind = divmod(number, len(captions))
        rows.append((f"v{number}", {6: "validation", 7: "test"}.get(copy, "train"), captions[kind]))
        for stream, look in zip(("frame", "flow"), looks[kind], strict=True):
            (folder / "features" / stream).mkdir(parents=True, exist_ok=True)
            np.save(folder / "features" / stream / f"v{number}.npy", rng.normal(look, 0.1, size=(3, 12)))
    with (folder / "captions.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return {"data": folder / "captions.csv", "features": folder / "features"}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("toy"), ENGLISH)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """A run on a small set of the demo's videos."""
    folder = tmp_path_factory.mktemp("shapes")
    table = write_demo(folder / "data", "clips", (48, 8, 8))
    shorter = {"epochs": 1, "least_steps": 80, "scst_epochs": 30, "scst_batch_size": 24, "scoring_tokenizer": "words"}
    return train(
        MIVCSettings(preset="demo", data=table, features="appearance + motion", run_dir=folder / "run", **shorter)
    )


def test_scst_raises_the_demos_reward(shapes):
    rewards = [row["reward"] for row in shapes.history if "reward" in row]
    assert np.mean(rewards[-5:]) > 1.1 * np.mean(rewards[:5])


def test_the_runs_scores_are_those_of_its_predictions(shapes):
    scores = score_caption_files([shapes.settings["data"]], shapes.path / "predictions.json", tokenizer="words")
    assert shapes.metrics["test"] == {**scores.corpus, "videos": 8, "protocol": scores.protocol}
    assert list(shapes.metrics) == ["validation", "test", "baseline"]


def test_a_moved_run_captions_a_raw_video(shapes, tmp_path, monkeypatch):
    video, caption = next(iter(shapes.predictions.items()))
    shutil.copytree(shapes.path, tmp_path / "moved", ignore=shutil.ignore_patterns("checkpoint"))
    shutil.copy(shapes.path.parent / f"data/videos/{video}.mp4", tmp_path / "new clip.mp4")
    monkeypatch.setenv("VIDBENCH_CACHE", str(tmp_path / "empty"))
    result = load_model(tmp_path / "moved").predict(tmp_path / "new clip.mp4")
    assert result.caption == caption and result.modalities == ["appearance", "motion"]

    result.save(tmp_path / "out.json"), result.save(tmp_path / "out.vtt")
    assert json.loads((tmp_path / "out.json").read_text()) == {"new clip": caption}
    assert f"00:00:00.000 --> 00:00:02.000\n{caption}" in (tmp_path / "out.vtt").read_text()


def test_a_run_opens_on_its_worst_video(shapes, tmp_path):
    view = show(shapes)
    scores = [int(text.split()[1]) for text, _ in view.list.options]
    assert len(scores) == 8 and scores == sorted(scores)
    assert view.view.board.result.caption == shapes.predictions[view.list.value.id]
    view.save(tmp_path / "view.pdf")
    assert (tmp_path / "view.pdf").read_bytes().startswith(b"%PDF")


def test_captions_in_any_script_survive_whole(tmp_path):
    captions = [
        "一个穿着红色衣服的男人正在厨房里面用一把很大的刀切洋葱和西红柿",
        "एक आदमी गिटार बजा रहा है",
        "мужчина режет лук",
        "แมวกำลังวิ่ง",
        "رجل يركب حصانا",
        "un garçon s'entraîne à l'épée",
    ]
    settings = BRIEF | write_dataset(tmp_path, captions) | {"least_steps": 80, "scoring_tokenizer": "auto"}
    run = train(MIVCSettings(run_dir=tmp_path / "run", **settings))
    assert list(run.predictions.values()) == captions
    assert run.metrics["test"]["ROUGE_L"] == run.metrics["test"]["METEOR"] == 1

    model = load_model(run)
    assert model.predict("v42", features=tmp_path / "features").caption == captions[0]
    assert show(run).view.board.result.caption in captions
    with pytest.raises(RunError, match="imported features"):
        model.predict("clip.mp4")


@pytest.mark.parametrize(
    "variant",
    [
        {"fusion": "none", "attribute_streams": "frame", "scst_baseline": "greedy"},
        {"fusion": "first_step", "scst_baseline": "beam", "scst_reward": "bleu"},
        {"fusion": "every_step", "tokenizer": "characters", "validation_fraction": 0},
        {"preset": "paper", "tokenizer": "spaces", "micro_batch": 3},
    ],
    ids=lambda variant: "-".join(map(str, variant.values())),
)
def test_each_variant_trains_loads_and_shows(toy, tmp_path, variant):
    run = train(MIVCSettings(run_dir=tmp_path, **toy, **BRIEF, **variant))
    assert {row["stage"] for row in run.history} == {"train", "scst"}
    result = load_model(run).predict("v28", features=toy["features"])
    assert result.caption == run.predictions["v28"]
    assert show(result).figure()._repr_png_().startswith(b"\x89PNG")


def test_training_interrupted_in_scst_resumes_to_the_same_weights(toy, tmp_path, monkeypatch):
    settings = BRIEF | toy | {"scst_epochs": 3}
    whole = train(MIVCSettings(run_dir=tmp_path / "whole", **settings))

    def interrupt(task, step, steps):
        if step == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SelfCriticalTask, "after_step", interrupt)
        train(MIVCSettings(run_dir=tmp_path / "resumed", **settings))
    resumed = train(MIVCSettings(run_dir=tmp_path / "resumed", **settings))
    assert resumed.history == whole.history
    torch.testing.assert_close(resumed.weights(), whole.weights(), rtol=0, atol=0)


def test_nothing_is_learnt_from_held_out_captions(toy):
    settings = MIVCSettings(**toy, **BRIEF)
    table = toy["data"].with_name("leaky.csv")
    table.write_text(
        toy["data"].read_text().replace("test,a cat", "test,a zebra zebra").replace("tion,a dog", "tion,a yak")
    )
    plain, leaky = Training(settings), Training(settings.model_copy(update={"data": str(table)}))
    assert (plain.vocabulary, plain.attributes, plain.model.sizes) == (
        leaky.vocabulary,
        leaky.attributes,
        leaky.model.sizes,
    )


def test_word_vectors_start_the_embeddings_and_are_not_needed_afterwards(toy, tmp_path):
    (vectors := tmp_path / "glove.txt").write_text("cat 1 2 3\nDog 4 5 6\n")
    training = Training(MIVCSettings(run_dir=tmp_path / "run", word_vectors=vectors, **toy, **BRIEF))
    rows = [training.vocabulary.ids[word] for word in ("cat", "dog")]
    assert training.model.embedding.weight[rows].tolist() == [[1, 2, 3], [4, 5, 6]]
    run = training.fit()
    vectors.unlink()
    assert load_model(run).model.embedding.embedding_dim == 3


def test_a_table_with_one_timed_caption_a_clip_trains_as_one_without_times(toy, tmp_path):
    header, *rows = toy["data"].read_text().splitlines()
    (timed := tmp_path / "timed.csv").write_text("\n".join([f"{header},start,end", *(f"{row},0.5,2" for row in rows)]))
    plain = train(MIVCSettings(run_dir=tmp_path / "plain", **toy, **BRIEF))
    run = train(MIVCSettings(run_dir=tmp_path / "timed", **toy | {"data": timed}, **BRIEF))
    assert run.history == plain.history and run.metrics == plain.metrics and "timed" in run.dataset["notes"][-1]
    assert show(run).view.board.references[0] in ENGLISH
    evidence = rescore(run, dataset_of(run).split("test"))
    assert evidence.score(np.ones(4, int))["CIDEr"] == pytest.approx(run.metrics["test"]["CIDEr"])


def test_mistakes_are_named_before_a_run_is_made(toy, tmp_path):
    (labels := tmp_path / "labels.csv").write_text(toy["data"].read_text().replace("caption", "label"))
    for mistake, error, message in [
        ({"data": labels}, DataError, "has a caption"),
        ({"attribute_streams": "clip"}, SettingsError, "the streams are frame, flow"),
        ({"word_vectors": tmp_path / "absent.bin"}, DataError, "absent.bin cannot be read"),
        ({"stop_words": "a,cat,dog,runs,sleeps"}, DataError, "only stop words"),
    ]:
        with pytest.raises(error, match=message):
            train(MIVCSettings(run_dir=tmp_path / "run", **(toy | BRIEF | mistake)))
    assert not (tmp_path / "run").exists()
