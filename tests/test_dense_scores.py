"""Dense caption scores against the published evaluators, literal loops, and files as people bring them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidbench.core.errors import DataError, SettingsError
from vidbench.core.results import Cue
from vidbench.core.segments import tiou
from vidbench.data.records import Event, Record
from vidbench.metrics import densevid
from vidbench.metrics.dense import score_dense
from vidbench.metrics.dense_files import read_case, read_cues
from vidbench.metrics.paragraphs import score_paragraphs
from vidbench.metrics.proposals import RECALL_THRESHOLDS, recall_curve

EXACT = {"abs": 1e-12, "rel": 0}
SOUP = Record("soup", events=(Event(0, 10, "Chop the red onion."), Event(20, 40, "Fry the bacon in a pan.")))


@pytest.fixture(scope="module")
def folder(real_data):
    return real_data / "dense"


@pytest.fixture(scope="module")
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("protocol", ["2021", "2018"])
@pytest.mark.parametrize(("name", "soda"), [("yc2_val", "soda_c"), ("anet100", "soda_c_merged_references")])
def test_scores_equal_densevid_eval_and_soda(folder, expected, name, soda, protocol):
    case = expected[name]
    truth, predictions, _ = read_case([folder / file for file in case["ground_truth"]], folder / case["prediction"])
    scores, reference = score_dense(truth, predictions, protocol=protocol), case[f"densevid_{protocol}"]["scores"]
    for metric, values in reference["per_tiou"].items():
        assert scores.per_threshold[metric] == pytest.approx(values, **EXACT)
        assert scores.overall[metric] == pytest.approx(reference["mean"][metric], **EXACT)

    reference = case[soda]["scores"]
    assert scores.overall["SODA_c_predicted_only"] == pytest.approx(reference["f1"], **EXACT)
    with_the_silent = [reference[part] * reference["n_videos"] / len(truth) for part in ("precision", "recall", "f1")]
    assert list(scores.details["soda"].values()) == pytest.approx(with_the_silent, **EXACT)


@pytest.mark.parametrize(
    "name", ["perfect", "one_exact_of_two", "iou_exactly_half", "each_three_times", "garbage_exploit"]
)
def test_edge_cases_equal_the_references(expected, name):
    video, case = expected["edge_cases"]["ground_truth"]["v"], expected["edge_cases"]["cases"][name]
    events = tuple(Event(*span, text) for span, text in zip(video["timestamps"], video["sentences"], strict=True))
    for protocol in case.keys() & {"2021", "2018"}:
        scores = score_dense([Record("v", events=events)], read_cues({"v": case["prediction"]}), [0.5], protocol)
        assert {metric: scores.overall[metric] for metric in case[protocol]} == pytest.approx(case[protocol], **EXACT)
        assert list(scores.details["soda"].values()) == pytest.approx(case["soda_c_prf"], **EXACT)


def test_paragraph_scores_equal_the_reference(folder, expected):
    truth, predictions, _ = read_case(folder / "yc2_val_gt.json", folder / "yc2_val_pred_timechat_native.json")
    reference = expected["yc2_val"]["paragraph"]["scores"]
    assert score_paragraphs(truth, predictions) == pytest.approx(reference, **EXACT)


def test_proposal_recall_equals_the_reference(folder, expected):
    case = expected["yc2_100_proposals"]
    truth, predictions, _ = read_case(folder / case["ground_truth"], folder / case["prediction"])
    reference = case["proposal_auc"]["scores"]
    figures = {f"AR@{number}": recall for number, recall in reference["average_recall_at"].items()}
    figures["AUC"] = reference["auc_percent"] / 100
    assert score_dense(truth, predictions).details["proposals"] == pytest.approx(figures, **EXACT)


segments = st.tuples(st.integers(0, 6), st.integers(1, 5)).map(lambda pair: (pair[0], sum(pair)))


@given(
    st.lists(
        st.tuples(st.lists(segments, max_size=9), st.lists(segments, min_size=1, max_size=3)), min_size=1, max_size=3
    )
)
def test_proposal_recall_equals_the_literal_loop(videos):
    ranked, truth = (
        [np.array(each, dtype=float).reshape(-1, 2) for each in side] for side in zip(*videos, strict=True)
    )
    curve = recall_curve(ranked, truth)
    for number in (1, 2, 5, 100):
        fraction = number / 100 * (100 * len(videos) / max(sum(map(len, ranked)), 1))
        best = [
            max((tiou(event, proposal) for proposal in proposals[: int(len(proposals) * fraction)]), default=0)
            for proposals, events in videos
            for event in events
        ]
        literal = [np.mean(np.array(best) >= threshold) for threshold in RECALL_THRESHOLDS]
        assert curve.recall[:, number - 1] == pytest.approx(literal)


def test_silence_odd_text_and_grouping_leave_other_videos_alone(monkeypatch):
    monkeypatch.setattr(densevid, "_PAIRS_AT_ONCE", 1)
    odd = [Cue(0, 10, "chop the\rred\u2028onion"), Cue(20, 40, "fry the bacon, in a pan")]
    blank = [Cue(0, 10, ""), Cue(20, 40, "..."), Cue(40, 20, "a ||| b")]
    predictions = {"silent": [], "odd": odd, "blank": blank, "exploit": [Cue(50, 60, "abc123!@#")]}
    scores = score_dense([Record(video, events=SOUP.events) for video in predictions], predictions).per_video
    assert [scores[video]["METEOR"] for video in predictions] == pytest.approx([0, 1, 0, 0])
    assert [scores[video]["SODA_c"] for video in predictions] == pytest.approx([0, 1, 0, 0])
    assert [scores[video]["F1"] for video in predictions] == pytest.approx([0, 1, 0.8, 0])


def test_densevid_eval_reads_the_first_thousand_and_soda_reads_all():
    truth = [Record("soup", events=(Event(0, 10, "切洋葱"),))]
    scores = score_dense(truth, {"soup": [Cue(50, 60, "炒")] * 1000 + [Cue(0, 10, "切洋葱")]}).overall
    assert scores["Recall"] == scores["METEOR"] == 0 and scores["SODA_c"] == pytest.approx(2 / 1002)


def test_a_model_that_says_nothing_scores_nothing():
    assert set(score_dense([SOUP], {}).overall.values()) == {0}


def test_mistakes_are_named():
    with pytest.raises(DataError, match="no timed captions"):
        score_dense([Record("soup", captions=("a soup",))], {})
    with pytest.raises(SettingsError, match="'2021' or '2018'"):
        score_dense([SOUP], {}, protocol="2017")


def test_the_command_scores_a_table_without_torch(tmp_path):
    (tmp_path / "truth.csv").write_text("video,start,end,caption\nsoup,0,10,chop the onion\nsoup,20,40,fry it\n")
    (tmp_path / "mine.csv").write_text("Video;Start;End;Caption;Score\nsoup.mp4;0;0:08;Chop the onion;0,9\n")
    code = "import sys; sys.modules['torch'] = None; from vidbench.cli.main import main; main()"
    arguments = ["score", "dense", "--truth", "truth.csv", "--predictions", "mine.csv", "--paragraphs", "--json"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, check=True)
    scores = json.loads(done.stdout)
    assert (scores["Precision"], scores["Recall"], scores["F1"], scores["METEOR"]) == (0.75, 0.375, 0.5, 0.75)
    assert scores["SODA_c"] == pytest.approx(2 * 0.8 / 3)
    assert scores["proposals"]["AR@100"] == pytest.approx(0.35) and 0 < scores["paragraphs"]["ROUGE_L"] < 1
