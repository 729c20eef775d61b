import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from vidbench.core.errors import DataError
from vidbench.methods.mivc.rewards import END_WORD, Reward
from vidbench.metrics import java
from vidbench.metrics.caption_files import score_caption_files
from vidbench.metrics.captions import METRICS, score_captions, score_corpora
from vidbench.metrics.meteor import Meteor, meteor_score
from vidbench.metrics.ptb import ptb_tokenize, stanford_tokenize
from vidbench.text.tokens import detokenize, tokenize
from vidbench.text.vocabulary import Vocabulary

TRUTH = {
    "cat": ["A cat sleeps on the sofa.", "the kitten is sleeping"],
    "dog": ["A dog runs after a ball", "the puppy's chasing a ball!"],
    "man": ["A man slices an onion.", "someone is cutting up an onion"],
}
SAID = {"cat": "a cat is sleeping", "dog": "a dog chases a ball", "man": "a guy is chopping an onion"}


def msvd(real_data, name):
    return json.loads((real_data / "msvd" / name).read_bytes())


def assert_scores(scores, expected):
    for name in METRICS:
        assert scores.corpus[name] == pytest.approx(expected["corpus"][name], abs=1e-9)
        per_video = [each[name] for each in scores.per_video.values()]
        assert per_video == pytest.approx(expected["per_video"][name], abs=1e-9)


def test_a_models_captions_score_as_in_the_coco_evaluator(real_data):
    scores = score_caption_files([real_data / "msvd/msvd_test_refs_raw.json"], real_data / "msvd/hyps_scn.json")
    assert_scores(scores, msvd(real_data, "expected.json")["cases"]["scn"])
    assert scores.protocol == "COCO caption scores on 670 videos; PTB tokens"


def test_peoples_captions_score_as_in_the_coco_evaluator(real_data):
    references, picks = msvd(real_data, "msvd_test_refs_raw.json"), msvd(real_data, "leave_one_out_index.json")
    predictions = {video: said.pop(picks[video]) for video, said in references.items()}
    expected = msvd(real_data, "expected.json")["cases"]["human_leave_one_out"]
    assert_scores(score_captions(references, predictions), expected)


def test_a_constant_caption_scores_as_in_the_coco_evaluator(real_data):
    references = msvd(real_data, "msvd_test_refs_raw.json")
    scores = score_captions(references, dict.fromkeys(references, "a man is playing a guitar"))
    assert scores.corpus == pytest.approx(msvd(real_data, "expected.json")["cases"]["constant"]["corpus"], abs=1e-9)


def test_untokenized_text_scores_as_in_the_coco_evaluator(real_data):
    said, written = {}, msvd(real_data, "hyps_scn.json")
    for line in (real_data / "msvd/captions/sents_test_lc_nopunc.txt").read_text(encoding="utf-8").split("\n")[:-1]:
        video, _, caption = line.partition("\t")
        said.setdefault(video, []).append(caption)
    hypotheses, references = [written[video] for video in said], list(said.values())
    with Meteor([*hypotheses, *(caption for captions in references for caption in captions)]) as meteor:
        scores, _ = score_corpora(hypotheses, references, [0] * len(said), meteor)
    expected = msvd(real_data, "expected.json")["cases"]["scn_lc_nopunc_untokenized"]["corpus"]
    assert {name: values[0] for name, values in scores.items()} == pytest.approx(expected, abs=1e-9)


def test_ptb_tokens_equal_the_coco_evaluators(real_data):
    for name in ("ptb_tokens.json", "ptb_edge_synthetic.json"):
        cases = msvd(real_data, name)
        apart = [caption for case in cases for caption in (case["raw"], "and")]  # a caption's successor can sway it
        assert ptb_tokenize(apart)[::2] == [case["tokens"] for case in cases]


def test_rewards_equal_the_reference(real_data):
    said = {}
    for line in (real_data / "msvd/captions/sents_train_lc_nopunc.txt").read_text(encoding="utf-8").split("\n")[:-1]:
        video, _, caption = line.partition("\t")
        said.setdefault(video, []).append(caption.split())
    cases = msvd(real_data, "scst_reward_expected.json")["cases"]
    captions = [case["hyp"].removesuffix("<eos>").replace("<eos>", END_WORD) for case in cases]
    vocabulary = Vocabulary.build(captions, tokenizer="spaces")
    videos = np.array([list(said).index(case["video"]) for case in cases])
    rewards = Reward("cider", list(said.values()), vocabulary)(vocabulary.encode(captions, 99).tolist(), videos)
    assert rewards == pytest.approx([case["reward"] for case in cases], abs=1e-9)


sentences = st.lists(st.sampled_from("abcd"), max_size=8).map(" ".join)
pairs = st.tuples(sentences, st.lists(sentences, min_size=1, max_size=3), st.integers(0, 2))


@given(st.lists(pairs, min_size=1, max_size=8))
def test_every_corpus_scores_as_it_would_alone_in_the_coco_evaluator(pairs):
    hypotheses, references, corpus = zip(*pairs, strict=True)
    ours, _ = score_corpora(hypotheses, references, corpus, meteor=None)
    for number in set(corpus):
        said = {i: references[i] for i in range(len(pairs)) if corpus[i] == number}
        written = {i: [hypotheses[i]] for i in said}
        cider = Cider().compute_score(said, written)[0] if any(map(any, said.values())) else 0
        expected = [*Bleu().compute_score(said, written, verbose=0)[0], Rouge().compute_score(said, written)[0], cider]
        assert [scores[number] for scores in ours.values()] == pytest.approx(expected, abs=1e-12)


def test_skipping_java_for_plain_captions_changes_no_token():
    words = "A The a cat no No. 5 B. etc. U.S. Cannot gonna wanna it's dunno Tis ( <b , . ? y all".split()  # noqa: SIM905
    rng = np.random.default_rng(0)
    captions = [" ".join(rng.choice(words, rng.integers(4))) for _ in range(4000)]
    assert ptb_tokenize(captions) == stanford_tokenize(captions)


@given(st.text(), st.sampled_from(["words", "spaces"]))
def test_a_written_caption_tokenizes_to_the_tokens_it_was_written_from(text, tokenizer):
    tokens = tokenize(text, tokenizer)
    assert tokenize(detokenize(tokens, tokenizer), tokenizer) == tokens


@pytest.fixture(scope="module")
def clean():
    return score_captions(TRUTH, SAID)


def test_line_breaks_move_no_caption_to_another_video(clean):
    breaks = iter(["\r", "\v", "\f", "\u2028", "\u2029", "\r\n"])
    truth = {video: [caption.replace(" ", next(breaks), 1) for caption in said] for video, said in TRUTH.items()}
    assert score_captions(truth, SAID | {"cat": "a cat\x85is\nsleeping"}) == clean


def test_bars_split_no_reference():
    with Meteor(english=False) as meteor:
        [score] = meteor_score(meteor.statistics(["a cat"], [["a cat ||| on a mat"]]))
    assert 0 < score < 0.5


def test_the_command_needs_no_system_java_or_torch_and_suits_any_locale(clean, tmp_path):
    annotations = [{"image_id": video, "caption": caption} for video, said in TRUTH.items() for caption in said]
    (tmp_path / "truth.json").write_text(json.dumps({"images": [{"id": v} for v in TRUTH], "annotations": annotations}))
    (tmp_path / "said.json").write_text(json.dumps([{"image_id": v, "caption": c.upper()} for v, c in SAID.items()]))
    installed = {path: path.stat().st_mtime_ns for path in java.COCO_FILES.iterdir() if path.is_dir()}

    command = "import sys; sys.modules['torch'] = None; from vidbench.cli.main import main; main()"
    arguments = ["score", "captions", "--truth", "truth.json", "--predictions", "said.json", "--json"]
    turkish = {"PATH": "", "LC_ALL": "C", "JAVA_TOOL_OPTIONS": "-Duser.language=tr -Duser.country=TR"}
    done = subprocess.run(
        [sys.executable, "-c", command, *arguments], cwd=tmp_path, env=os.environ | turkish, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {**clean.corpus, "videos": 3}
    assert installed == {path: path.stat().st_mtime_ns for path in installed}


def test_a_java_that_cannot_start_is_one_error_and_no_hang(monkeypatch):
    monkeypatch.setattr(java, "_OPTIONS", ["-XX:+NoSuchOption"])
    with pytest.raises(java.JavaError, match="NoSuchOption"):
        stanford_tokenize(["A long enough input to fill the pipe."] * 10_000)


@pytest.mark.parametrize(
    ("truth", "predictions", "message"),
    [
        (TRUTH, {}, "no captions to score"),
        (TRUTH, {"cat": ["a cat"]}, "one caption, as text"),
        ({"cat": "a cat"}, {"cat": "a cat"}, "list of captions"),
        (TRUTH, {"cat": "cat " * 5000}, "cat has over 2,000 tokens"),
    ],
)
def test_mistakes_are_named(truth, predictions, message):
    with pytest.raises(DataError, match=message):
        score_captions(truth, predictions)
