"""Detection mAP against ActivityNet's evaluator, a literal loop, and files as people bring them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidbench.core.errors import DataError
from vidbench.core.segments import tiou
from vidbench.data.records import Record, Segment
from vidbench.metrics.detection_scores import score_detections, score_localization


@pytest.mark.parametrize("name", ["main_tie_free", "pmil_212", "cola_variant_210", "cola_variant_212", "stpn_210"])
def test_thumos14_scores_equal_the_reference(real_data, name):
    folder = real_data / "thumos14"
    case = json.loads((folder / "expected.json").read_text())["cases"][name]
    expected = case.get("stable_sort", case)
    scores = score_localization(folder / case["ground_truth"], folder / case["predictions"], "test", case["tiou"])
    assert (len(scores.truth), len(scores.ranked)) == (case["n_ground_truth"], case["n_predictions"])
    assert scores.map == pytest.approx(expected["mAP"], abs=1e-12)
    assert scores.average_map == pytest.approx(expected["average_mAP"], abs=1e-12)
    for label, values in expected.get("ap", {}).items():
        assert scores.ap[label] == pytest.approx(values, abs=1e-12)


def literal_ap(predictions, truth, threshold):
    """One class. Predictions are (video, segment, score), and true segments (video, segment)."""
    free, hits = dict(enumerate(truth)), []
    for video, segment, _ in sorted(predictions, key=lambda prediction: prediction[2])[::-1]:
        overlap, index = max([(tiou(segment, true), i) for i, (v, true) in free.items() if v == video], default=(0, 0))
        hits.append(overlap >= threshold)
        if hits[-1]:
            del free[index]
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return sum(precision[n:].max() for n in np.flatnonzero(hits)) / len(truth)


# Small whole numbers make ties of score and of overlap common.
segments = st.tuples(st.integers(0, 6), st.integers(0, 5)).map(lambda pair: (pair[0], sum(pair)))
guesses = st.lists(st.tuples(st.sampled_from("abz"), st.sampled_from("xy"), segments, st.integers(-1, 2)), max_size=40)
facts = st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("xy"), segments), min_size=1, max_size=15)


@given(guesses, facts)
def test_ap_equals_the_literal_loop(predicted, true):
    predicted = sorted(predicted, key=lambda row: row[0])
    results = {
        video: [{"label": label, "segment": span, "score": score} for v, label, span, score in predicted if v == video]
        for video in "abz"
    }
    records = [
        Record(video, segments=tuple(Segment(*span, label) for v, label, span in true if v == video)) for video in "ab"
    ]
    scores = score_detections(results, records, [0.2, 0.5], classes="xy")
    assert scores.ap.keys() == {label for _, label, _ in true}
    for name, values in scores.ap.items():
        own = [(video, span, score) for video, label, span, score in predicted if label == name]
        own_truth = [(video, span) for video, label, span in true if label == name]
        assert values == pytest.approx([literal_ap(own, own_truth, threshold) for threshold in (0.2, 0.5)])


@pytest.fixture
def truth(tmp_path):
    rows = ["video,split,label,start,end", "a,train,jump,1,2", "-b,test,dive,0,10", "c,test,dive,5,9"]
    (tmp_path / "truth.csv").write_text("\n".join(rows))
    return tmp_path / "truth.csv"


def test_the_command_finds_the_split_prints_json_alone_and_needs_no_torch(truth):
    predictions = truth.with_name("predictions.csv")
    predictions.write_text("video,start,end,label,score\n'-b,0,6,dive,0.9\n'-b,0,6,jump,0.1\n")
    program = "import sys; sys.modules['torch'] = None; from vidbench.cli.main import main; main()"
    command = [sys.executable, "-c", program, "score", "localization", "--truth", truth, "--predictions", predictions]
    done = subprocess.run([*command, "--tiou", "0.5,0.7", "--json"], capture_output=True, text=True, check=True)
    scores = json.loads(done.stdout)
    assert (scores["mAP"], scores["ap"], scores["videos"]) == ([0.5, 0], {"dive": [0.5, 0]}, 2)
    assert "count as missed: c." in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ("[]", "Predictions look like"),
        ('{"c": [{"label": "dive", "segment": [1, 2]}]}', "'c', entry 1: there is no score"),
        ('{"c": [{"label": "dive", "score": NaN, "segment": [1, 2]}]}', "the score is nan, but it should be a finite"),
        ('{"c": [{"label": "dive", "score": 1, "segment": [1, 2, 3]}]}', r"should be \[start, end\]"),
        ('{"c": [{"label": "dive", "score": 1, "segment": [5, 9]}], "c": []}', "has 'c' twice"),
        ('{"c": [], "c.mp4": []}', "'c' and 'c.mp4' are one video"),
        ('{"c": [{"label": "swim", "score": 1, "segment": [1, 2]}]}', "'swim' .* The classes are dive, jump"),
        ('{"elsewhere": []}', "None of the predicted videos"),
        ('{"a": [], "c": []}', "Name one with --split"),
    ],
)
def test_a_faulty_file_is_explained(truth, text, message):
    truth.with_name("predictions.json").write_text(text)
    with pytest.raises(DataError, match=message):
        score_localization(truth, truth.with_name("predictions.json"))


def test_no_predictions_score_zero(truth):
    summary = score_localization(truth, {"results": {}}, "test").summary()
    assert summary["average_mAP"] == 0 and summary["errors"]["background"] == {"best G": 0, "best 10G": 0, "cost": 0}


def test_a_class_of_another_split_may_be_predicted(truth):
    scores = score_localization(truth, {"c": [{"label": "jump", "score": 1, "segment": [5, 9]}]}, "test")
    assert list(scores.ap) == ["dive"] and "no true segment are left out: jump." in scores.notes[-1]
