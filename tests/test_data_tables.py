"""The user's own table means the same however it was typed or saved."""

import csv
import datetime
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidbench.core.errors import DataError
from vidbench.data.load import load_dataset, load_truth
from vidbench.data.records import Event, Record, Segment
from vidbench.data.times import parse_time

CAPTION = 'She says "hi", then; goes'
EXPECTED = (
    Record("007", None, "train", "Zoë", None, ("Dive",), (Segment(1.25, 83.5, "Dive"),)),
    Record("NA", None, "test", "Bo", events=(Event(0, 2, CAPTION),)),
)
QUOTED = '"She says ""hi"", then; goes"'
HEADER = "video,split,group,label,start,end,caption"
SAVED = {
    "clean.csv": f"{HEADER}\n007,train,Zoë,Dive,1.25,83.5,\nNA,test,Bo,,0,2,{QUOTED}\n",
    "excel.CSV": (
        "\ufeffsep=;\r\nVideo (2024);;;;;;\r\n;;;;;;\r\nVIDEO;Split;Group; Label ;Start (s);End time;Caption;\r\n"
        f"007;Training;Zoë;Dive ;1,250;1:23,5;;\r\n;;;;;;\r\nNA;TEST;Bo;;0;00:00:02;{QUOTED};\r\n"
    ),
    "old mac.tsv": (
        "notes\tend\tstart\tlabel\tgroup\tsplit\tvideo\tcaption\r"
        f"ok\t1:23.5\t1.25\tDive\tZoë\ttrain\t007.MP4\r\t2\t0\t\tBo\ttest\tNA\t{CAPTION}"
    ),
    "from a chat.csv": f"```csv\n{HEADER}\n007,train,Zoë,Dive,1.25,83.5,\nNA,test,Bo,,0,2,{QUOTED}\n```\n",
    "rows.jsonl": "\n\n".join(
        json.dumps(row)
        for row in [
            {"video": "007", "split": "train", "group": "Zoë", "label": ["Dive"], "start": 1.25, "end": "1:23.5"},
            {"video": "NA", "split": "test", "group": "Bo", "label": None, "start": 0, "end": 2, "caption": CAPTION},
        ]
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_text_tables(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name].encode())
    assert load_dataset(tmp_path).records == EXPECTED


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Labels")
    for row in [
        ["Pool study"],
        [],
        HEADER.title().split(","),
        [7, "train", "Zoë", "Dive", 1.25, datetime.time(0, 1, 23, 500_000)],
        ["NA", "test", "Bo", None, 0, datetime.time(0, 2), CAPTION],
    ]:
        sheet.append(row)
    sheet["A4"].number_format, sheet["F4"].number_format, sheet["F5"].number_format = "000", "mm:ss.0", "h:mm"
    book.save(tmp_path / "labels.xlsx")
    (tmp_path / "~$labels.xlsx").write_text("Excel's lock")
    assert load_dataset(tmp_path).records == EXPECTED


def test_minutes_past_the_24th_in_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["video", "label", "start", "end"])
    book.active.append(["a", "Dive", datetime.time(23, 50), datetime.timedelta(hours=24, minutes=10)])
    book.active["C2"].number_format, book.active["D2"].number_format = "h:mm", "[h]:mm:ss"
    book.save(tmp_path / "labels.xlsx")
    assert load_dataset(tmp_path).records[0].segments == (Segment(1430, 1450, "Dive"),)


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["video", "label", "group"], [], ["a", "cat", "Ann"], ["b"], ["c", "dog"], ["d", "dog", "Bo"]]:
        book.active.append(row)
    for cells in ["A1:A2", "B3:B4", "C3:C5"]:
        book.active.merge_cells(cells)
    book.save(tmp_path / "labels.xlsx")
    found = [(record.id, *record.labels, record.group) for record in load_dataset(tmp_path).records]
    assert found == [("a", "cat", "Ann"), ("b", "cat", "Ann"), ("c", "dog", "Ann"), ("d", "dog", "Bo")]


def test_gaps_in_the_groups_are_reported(tmp_path):
    (tmp_path / "all.csv").write_text("video,group\na,Ann\nb,\nc,Bo")
    assert "row 3: some videos have no group, so each is a group of its own: b." in str(
        load_dataset(tmp_path).problems[0]
    )


def test_clips_are_named_by_whole_seconds(tmp_path):
    (tmp_path / "corpus.csv").write_text("VideoID,Start,End,Language,Description\nabc,33.0,46.0,English,A bird.")
    assert load_dataset(tmp_path).records[0].id == "abc_33_46"


def test_paths_are_relative_to_the_table(tmp_path):
    for name in ["clips/cat/1.mp4", "clips/dog/1.mp4"]:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "sheets").mkdir()
    (table := tmp_path / "sheets/all.csv").write_text("video,label\n../clips/cat/1.mp4,cat\n..\\clips\\dog\\1.mp4,dog")
    first, second = load_dataset(table).records
    assert (first.path, second.path) == (tmp_path / "clips/cat/1.mp4", tmp_path / "clips/dog/1.mp4")
    assert first.id != second.id


def test_one_class_in_two_spellings(tmp_path):
    (table := tmp_path / "all.csv").write_text("video,label\na,diving\nb,Diving\nc,Diving\nd,A\ne,a")
    dataset = load_dataset(table)
    assert dataset.classes == ("A", "Diving", "a") and dataset.records[0].labels == ("Diving",)
    assert str(dataset.problems[0]).endswith("row 2: the label 'diving' is read as 'Diving'.")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not in a known annotation format"),
        (b"video,label\n", "lists no videos"),
        (b"video,label\na,caf\xe9", "line 2: the text is not UTF-8"),
        (b"video,label\n,cat", "row 2: no video is named"),
        (b"video,label\n#NAME?,cat", "row 2: a spreadsheet took the id for a formula"),
        (b"video,caption\na,He sings, then bows", "row 2: there are more cells than columns"),
        (b'video,label,start,end\na,cat,0,"1,250"', "row 2: the time '1,250' is ambiguous"),
        (b"video,label,start,end\na,cat,1,", "row 2: a span needs both"),
        (b"video,label,start (frames),end (frames)\na,cat,1,9", "in frames"),
        (b"video,label,label\na,cat,dog", "two columns called 'label'"),
        (b"video,split\na,train\nb,test\na.mp4,test", "row 4: 'a' is in both train and test"),
        (b"video,split,group\na,train,Ann\nb,test,ann", "row 3: the group 'Ann' is in both train"),
    ],
)
def test_bad_tables_are_named(tmp_path, content, message):
    (table := tmp_path / "bad.csv").write_bytes(content)
    with pytest.raises(DataError, match=rf"bad\.csv.*{message}"):
        load_dataset(table)


@given(st.integers(0, 36_000_000), st.sampled_from(".,"))
def test_a_clock_time_equals_its_seconds(milliseconds, mark):
    minutes, rest = divmod(milliseconds, 60_000)
    seconds = f"{rest // 1000:02}{mark}{rest % 1000:03}"
    for clock in [f"{minutes}:{seconds}", f"{minutes // 60}:{minutes % 60:02}:{seconds}"]:
        assert parse_time(clock) == milliseconds / 1000


captions = st.text(st.sampled_from("ab ,;|\t\n\"'é猫\u2028"), max_size=12).map(lambda text: f"a{text}z")
times = st.floats(0, 1e5)


@given(st.lists(st.builds(Event, times, times, captions), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, events, separator):
    table = tmp_path_factory.getbasetemp() / "events.csv"
    with table.open("w", newline="", encoding="utf-8-sig") as file:
        rows = [["007", event.start, event.end, event.caption] for event in events]
        csv.writer(file, delimiter=separator).writerows([["video", "start", "end", "caption"], *rows])
    assert load_truth([table])[0].events == tuple(events)


KEYS = "database annotations segment label sentence timestamps sentences captions caption subset duration videos images"
keys = st.sampled_from([*KEYS.split(), "duration_second", "video_id", "image_id", "id", "vid", "video", "vid1"])
leaves = st.none() | st.booleans() | st.integers() | st.floats() | keys
documents = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3))


@given(documents)
def test_any_json_loads_or_is_refused_by_name(tmp_path_factory, value):
    file = tmp_path_factory.getbasetemp() / "any.json"
    for document in [
        value,
        {"database": {"a": value}},
        {"a": {"annotations": [value]}},
        {"videos": [value], "sentences": [value]},
        {"images": [value], "annotations": [{"image_id": value, "caption": value}]},
        [{"id": value, "caption": value}, value],
    ]:
        file.write_text(json.dumps(document))
        try:
            assert load_truth([file])
        except DataError as error:
            assert "any.json" in str(error)
