"""Every annotation format gives the right records: small files written here, and the published files themselves."""

import json

import pytest

from vidbench.core.errors import DataError, SettingsError
from vidbench.data.load import load_dataset, load_truth
from vidbench.data.records import Event, Segment


@pytest.fixture
def write(tmp_path):
    """Write files from their text or JSON values, and return their folder. A video is `...`."""

    def write(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            text = name if content is ... else content if isinstance(content, str) else json.dumps(content)
            path.write_bytes(text.encode())
        return tmp_path

    return write


def by_id(dataset):
    return {record.id: record for record in dataset.records}


def labelled(dataset):
    return {record.id: (record.split, *record.labels) for record in dataset.records}


def test_folders_give_splits_and_classes(write):
    videos = ["train/猫/a b.MP4", "train/dog run/c.avi", "Val/猫/d.mkv", "test/dog run/e.webm"]
    hidden = ["train/猫/._a b.MP4", ".cache/x.mp4", "__MACOSX/train/y.mp4", "train/猫/Thumbs.db"]
    dataset = load_dataset(write(dict.fromkeys(videos + hidden, ...)))
    assert labelled(dataset) == {
        "a b": ("train", "猫"),
        "c": ("train", "dog run"),
        "d": ("validation", "猫"),
        "e": ("test", "dog run"),
    }
    assert not dataset.problems


def test_stray_files_do_not_replace_class_folders(write):
    strays = {"README.txt": "Version 2", "meta.json": {"author": "a lab"}, "downloaded.txt": "a.mp4", "n.csv": "x,y"}
    dataset = load_dataset(write({"cat/a.mp4": ..., "dog/b.mp4": ..., **strays}))
    assert labelled(dataset) == {"a": (None, "cat"), "b": (None, "dog")}
    assert [problem.file.name for problem in dataset.problems] == ["n.csv"]


def test_lists_without_labels_take_them_from_folders(write):
    lists = {"dev/train.txt": "cat/a.mp4\ndog/b.mp4", "dev/test.txt": "dog/c.mp4"}
    folder = write({**lists, **dict.fromkeys(["dev/cat/a.mp4", "dev/dog/b.mp4", "dev/dog/c.mp4"], ...)})
    assert labelled(load_dataset(folder / "dev")) == {
        "a": ("train", "cat"),
        "b": ("train", "dog"),
        "c": ("test", "dog"),
    }


@pytest.mark.parametrize(
    "files",
    [
        {"labels.csv": "clip,label\na,cat", "monday/a.mp4": ..., "tuesday/b.mp4": ...},
        {"train.csv": "video,label\na,cat", "test.csv": "vidoe,label\nb,cat"},
    ],
)
def test_annotations_that_cannot_be_read_are_not_passed_over(write, files):
    with pytest.raises(DataError, match=r"(labels|test)\.csv: it is not in a known annotation format"):
        load_dataset(write(files))


def test_a_copy_in_two_splits_is_an_error(write):
    with pytest.raises(DataError, match="'a' is in both test and train"):
        load_dataset(write({"train/cat/a.mp4": "same", "test/cat/a.mp4": "same"}))


def test_an_id_that_matches_two_files_is_an_error(write):
    with pytest.raises(DataError, match=r"row 2: 'a' matches several files: .*a\.avi, .*v_a\.mp4"):
        load_dataset(write({"labels.csv": "video,label\na,cat", "a.avi": ..., "v_a.mp4": ...}))


def test_ucf_lists(write):
    one, two = "HandstandPushups/v_HandStandPushups_g01_c01", "Hammering/v_Hammering_g02_c01"
    folder = write(
        {
            "ucfTrainTestlist/classInd.txt": "1 HandstandPushups\r\n2 Hammering\r\n",
            "ucfTrainTestlist/trainlist01.txt": f"{one}.avi 1\r\n",
            "ucfTrainTestlist/testlist01.txt": f"{two}.avi\r\n",
            "ucfTrainTestlist/trainlist02.txt": f"{two}.avi 2\r\n",
            "ucfTrainTestlist/testlist02.txt": f"{one}.avi\r\n",
            f"UCF-101/{one}.mp4": ...,
            f"UCF-101/{two}.mp4": ...,
        }
    )
    first, second = load_dataset(folder), load_dataset(folder / "ucfTrainTestlist", official_split=2)
    assert first.classes == ("HandstandPushups", "Hammering") and not first.problems and not second.problems
    assert first.split("train")[0].labels == second.split("test")[0].labels == ("HandstandPushups",)
    assert first.split("train")[0].group == "HandStandPushups_g01"
    with pytest.raises(SettingsError, match="only split 1, 2"):
        load_dataset(folder, official_split=3)


def test_kinetics_files_by_either_name(write):
    header = "label,youtube_id,time_start,time_end,split\n"
    folder = write(
        {
            "train.csv": header + '"air drumming",--a_b,4,14,train\n"pet (no cat)",c_1,0,10,train\nx,gone,0,10,train',
            "test.csv": "youtube_id,time_start,time_end,split\nd,5,15,test",
            **dict.fromkeys(["train/air drumming/--a_b_000004_000014.mp4", "c_1.mkv", "d_000005_000015.mp4"], ...),
        }
    )
    dataset = load_dataset(folder)
    assert [(record.path and record.path.name, record.labels) for record in dataset.records] == [
        ("d_000005_000015.mp4", ()),
        ("--a_b_000004_000014.mp4", ("air drumming",)),
        ("c_1.mkv", ("pet (no cat)",)),
        (None, ("x",)),
    ]
    assert [(problem.entry, problem.message) for problem in dataset.problems] == [
        ("row 4", "the video 'gone_000000_000010' is missing.")
    ]


def test_mmaction_lists_of_videos_and_frames(write):
    frames = ["frames/b/img_00000.jpg", "frames/b/img_00001.jpg", "frames/c/img_00001.jpg", "frames/c/img_00002.jpg"]
    lists = {
        "my_train_list.txt": "day 1/a.mp4 0\nb 2 1\n",
        "my_val_list.txt": "c 2 0 1",
        "label_map.txt": "run\njump\n",
    }
    folder = write({**lists, **dict.fromkeys(["day 1/a.mp4", *frames], ...)})
    dataset = load_dataset(folder)
    assert labelled(dataset) == {"a": ("train", "run"), "b": ("train", "jump"), "c": ("validation", "run", "jump")}
    assert by_id(dataset)["b"].path == folder / "frames/b" and dataset.classes == ("run", "jump")


def test_activitynet_keeps_faulty_segments_and_names_them(write):
    spans = [["5", "7.5"], ["5", "7.5"], [3, 3], [8, 12]]
    annotations = [{"segment": span, "label": label} for span, label in zip(spans, "ABAA", strict=True)]
    database = {
        "a": {"subset": "Validation", "duration": "10", "annotations": annotations},
        "b": {"subset": "testing", "annotations": []},
    }
    dataset = load_dataset(write({"anet.json": {"database": database}, "videos/v_a.mp4": ..., "videos/b.mp4": ...}))
    a, b = dataset.records
    assert a.segments == (Segment(5, 7.5, "A"), Segment(5, 7.5, "B"), Segment(3, 3, "A"), Segment(8, 12, "A"))
    assert (a.path.name, a.split, a.duration, a.labels, b.split) == ("v_a.mp4", "validation", 10, ("A", "B"), "test")
    assert [problem.entry for problem in dataset.problems] == ["video 'a', segment 3", "video 'a', segment 4"]


@pytest.mark.parametrize("given", ["", "anno.json", "info.csv"])
def test_activitynet_for_bsn_from_either_file(write, given):
    videos = {"v_a": {"duration_second": 9, "annotations": [{"segment": [1, 2], "label": "A"}]}}
    folder = write({"anno.json": videos, "info.csv": "video,numFrame,subset\nv_a,90,training\nv_b,50,testing"})
    dataset = load_dataset(folder / given)
    assert labelled(dataset) == {"v_a": ("train", "A")} and dataset.records[0].duration == 9
    assert str(dataset.problems[0]).endswith("info.csv, video 'v_b': it is not in anno.json.")


def test_thumos_text_files(write):
    folder = write(
        {
            "TH14_Temporal_annotations_validation/annotation/Diving_val.txt": "video_validation_1  1.5 3.0\r\n",
            "TH14_Temporal_Annotations_Test/annotation/Diving_test.txt": "video_test_1 4 6",
            "TH14_Temporal_Annotations_Test/annotation/Ambiguous_test.txt": "video_test_1 8 9\nvideo_test_2 0 1",
        }
    )
    dataset = load_dataset(folder)
    assert labelled(dataset) == {"video_test_1": ("test", "Diving"), "video_validation_1": ("validation", "Diving")}
    test = by_id(dataset)["video_test_1"]
    assert (test.segments, test.ambiguous) == ((Segment(4, 6, "Diving"),), (Segment(8, 9, "Ambiguous"),))


FIRST, LAST = "-aaaaaaaa_a_5_15", "zzzzzzzzzzz_0_9"
MSVD = {
    "sents.txt": "vid1\ta man\nsings\nvid1\t\nvid1970\ta cat\u2028naps\n",
    "coco.json": {
        "images": [{"id": 0}, {"id": 1969}],
        "annotations": [
            {"image_id": n, "caption": c} for n, c in [(0, "a man\nsings"), (1969, "a cat\u2028naps"), (0, "")]
        ],
    },
    "mlds.json": [
        {"id": f"{FIRST}.avi", "caption": ["a man\nsings", " "]},
        {"id": LAST, "caption": ["a cat\u2028naps"]},
    ],
    "plain.json": {"vid1": ["a man\nsings", ""], "vid1970": ["a cat\u2028naps"]},
    "video_corpus.csv": (
        "VideoID,Start,End,WorkerID,Language,Description\r\n"
        '-aaaaaaaa_a,5,15,1,English,"a man\r\nsings"\r\n-aaaaaaaa_a,5,15,2,German,ein Mann\r\n'
        "-aaaaaaaa_a,5,15,3,English,\r\nzzzzzzzzzzz,0,9,4,English,a cat\u2028naps\r\n"
    ),
}


@pytest.mark.parametrize("name", MSVD)
def test_every_form_of_msvd_gives_the_same_records(write, name):
    mapping = f"{FIRST} vid1\n{LAST} vid1970"
    folder = write({name: MSVD[name], "youtube_mapping.txt": mapping, f"clips/{FIRST}.avi": ..., "vid1970.avi": ...})
    dataset = load_dataset(folder)
    assert [(record.path.stem, record.split, record.group, record.captions) for record in dataset.records] == [
        (FIRST, "train", "-aaaaaaaa_a", ("a man\nsings",)),
        ("vid1970", "test", "zzzzzzzzzzz", ("a cat\u2028naps",)),
    ]
    assert sum("is empty" in problem.message for problem in dataset.problems) == 1


def test_msrvtt_in_its_two_files(write):
    def part(*videos):
        return {
            "videos": [{"video_id": name, "split": split} for name, split in videos],
            "sentences": [{"video_id": name, "caption": f"of {name}"} for name, _ in videos],
        }

    files = {
        "train_val_videodatainfo.json": part(("video0", "train"), ("video1", "validate")),
        "test_videodatainfo.json": part(("video2", "test")),
    }
    dataset = load_dataset(write(files))
    assert dataset.split_ids() == {"train": ["video0"], "validation": ["video1"], "test": ["video2"]}
    assert by_id(dataset)["video1"].captions == ("of video1",)


def test_dense_captions_keep_each_reference_as_written(write):
    folder = write(
        {
            "train.json": {"database": {"t": {"annotations": [{"segment": [0, 1], "sentence": "stir"}]}}},
            "val_1.json": {"v_a": {"duration": 9, "timestamps": [[5, 3], [0, 12]], "sentences": [" Late.", "All."]}},
            "val_2.json": {"v_a": {"duration": 9, "timestamps": [[1, 2]], "sentences": ["Early."]}},
        }
    )
    references = ((Event(5, 3, " Late."), Event(0, 12, "All.")), (Event(1, 2, "Early."),))
    assert [record.references for record in load_dataset(folder).records] == [((Event(0, 1, "stir"),),), references]
    assert [record.references for record in load_truth([folder], "val")] == [references]
    assert load_truth([folder / "val_2.json", folder / "val_1.json"])[0].references == references[::-1]
    with pytest.raises(DataError, match=r"no videos in the split 'test'\. Its splits are: train, validation"):
        load_truth([folder], "test")


def test_truth_keeps_ids_that_differ_by_a_prefix_apart(write):
    folder = write({"refs.json": {"v_1": ["one", ""], "1": ["another"]}})
    truth = load_truth([folder / "refs.json"])
    assert [(record.id, record.captions) for record in truth] == [("v_1", ("one", "")), ("1", ("another",))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"database": {', "is not valid JSON"),
        ({"database": {}}, "lists no videos"),
        ({"results": {"a": []}}, "holds predictions"),
        ({"database": {"a": 7}}, "video 'a': a video must be an object"),
        ({"database": {"a": {"subset": "tset"}}}, "video 'a': the split 'tset'.*Did you mean 'test'"),
        ({"a": {"annotations": [{"segment": [0, float("nan")], "label": "A"}]}}, "segment 1: 'nan' is not a time"),
        ({"a": {"annotations": [{"segment": [0], "label": "A"}]}}, r"must be \[start, end\]"),
        ({"a": {"annotations": [{"segment": [0, 1], "lable": "A"}]}}, "neither a 'label' nor a 'sentence'"),
        ({"a": {"timestamps": [[0, 1]], "sentences": []}}, "1 timestamps but 0 sentences"),
        ({"videos": [{"video_id": "a"}], "sentences": [{"video_id": "a"}]}, "caption 1: 'caption' must be text"),
        ('{"a": {"captions": ["one"]}, "a": {"captions": ["two"]}}', "'a' twice"),
    ],
)
def test_bad_json_is_named(write, content, message):
    with pytest.raises(DataError, match=rf"bad\.json.*{message}"):
        load_dataset(write({"bad.json": content}) / "bad.json")


# train, validation and test videos, classes, segments, captions
PUBLISHED = {
    "annotations/activitynet-bsn": (930, 474, 519, 200, 2253, 0),
    "annotations/kinetics-400_val.csv": (0, 19906, 0, 400, 0, 0),
    "annotations/thumos14-text": (0, 0, 212, 20, 3358, 0),
    "annotations/thumos14_actionformer.json": (0, 200, 212, 20, 6365, 0),
    "annotations/ucfTrainTestlist": (9537, 0, 3783, 101, 0, 0),
    "annotations/yc2_annotations_trainval.json": (1333, 457, 0, 0, 13829, 13829),
    "annotations/yc2_train_anet_format.json": (1333, 0, 0, 0, 10337, 10337),
    "dense/anet100_val_1.json": (0, 100, 0, 0, 342, 342),
    "dense/anet100_val_2.json": (0, 97, 0, 0, 351, 351),
    "dense/yc2_100_gt_database.json": (0, 100, 0, 0, 769, 769),
    "dense/yc2_val_gt.json": (0, 457, 0, 0, 3492, 3492),
    "msrvtt1k": (699, 101, 200, 0, 0, 20000),
    "msvd/captions": (1200, 100, 670, 0, 0, 80827),
    "msvd/captions/glrg_msvd_val_cocofmt.json": (0, 100, 0, 0, 0, 4291),
    "msvd/captions/machine_eye_training_label.json": (1423, 0, 0, 0, 0, 51322),
    "msvd/five-clips": (3, 0, 2, 0, 0, 175),
    "msvd/msvd_test_refs_raw.json": (0, 0, 670, 0, 0, 27767),
    "thumos14/thumos14_gt.json": (0, 200, 212, 20, 6365, 0),
    "thumos14/thumos14_gt_210.json": (200, 0, 210, 20, 6318, 0),
    "ucf9": (873, 0, 341, 9, 0, 0),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_counts(real_data, name):
    videos, *others = load_dataset(real_data / name).counts().values()
    assert (*videos.values(), *others) == PUBLISHED[name]


def test_published_truth_is_what_the_files_say(real_data):
    def read(name):
        return json.loads((real_data / name).read_bytes()), load_truth([real_data / name])

    raw, truth = read("thumos14/thumos14_gt_210.json")
    assert [(record.id, list(record.segments)) for record in truth] == [
        (video, [Segment(*map(float, one["segment"]), one["label"]) for one in facts["annotations"]])
        for video, facts in raw["database"].items()
    ]
    raw, truth = read("dense/anet100_val_1.json")
    assert [[([e.start, e.end], e.caption) for e in record.events] for record in truth] == [
        list(zip(facts["timestamps"], facts["sentences"], strict=True)) for facts in raw.values()
    ]
    raw, truth = read("msvd/msvd_test_refs_raw.json")
    assert [(record.id, list(record.captions)) for record in truth] == list(raw.items())


def test_published_coco_ids_meet_their_own_captions(real_data):
    text = {record.id: record for record in load_truth([real_data / "msvd/captions/sents_val_lc_nopunc.txt"])}
    for record in load_truth([real_data / "msvd/captions/glrg_msvd_val_cocofmt.json"]):
        same = set(text[record.aliases[0]].captions) & {caption.lower() for caption in record.captions}
        assert len(same) >= 5
