"""Label files as people and their tools save them."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tests.formats.labels.test_layouts import COLUMNS, POINTS, VALUES, write
from tests.formats.labels.test_writers import BOX, record, run
from tests.helpers import pts_text
from torch_align import FIVE, IBUG68
from torch_align.data import FaceSet, LabelError
from torch_align.formats.labels.layouts import LAYOUTS, read_faces

CELEBA = "image_id," + COLUMNS.replace(" ", ",") + "\n"
CELEBA_ROW = "a.jpg," + ",".join(VALUES.split()) + "\n"
CFP = "".join(f"{10 + index},{20 + index}.5\n" for index in range(30))
SETS = {
    "pts": {"testset/a.pts": pts_text(POINTS), "testset/a.jpg": ""},
    "mtfl": {"testing.txt": f"a.jpg {VALUES}", "a.jpg": ""},
    "celeba": {
        "Anno/list_landmarks_celeba.csv": CELEBA + CELEBA_ROW,
        "Eval/list_eval_partition.txt": "a.jpg 2",
        "Img/img_celeba/a.jpg": "",
    },
    "wflw": {
        "WFLW_annotations/list_98pt_rect_attr_test.txt": "7 " * 206 + "a.jpg",
        "WFLW_images/a.jpg": "",
    },
    "cfp": {"Fiducials/401/profile/a.txt": CFP, "Images/401/profile/a.jpg": ""},
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def faces(root=".", **options):
    return read_faces(Path(root), **options)[1]


def edit(path, change, encoding="utf-8"):
    Path(path).write_bytes(change(Path(path).read_text("utf-8-sig")).encode(encoding))


@pytest.mark.parametrize("layout", SETS)
@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_label_files_and_folders_may_be_in_any_case(layout, case, tmp_path):
    def renamed(name):
        return case(name).replace("A.JPG", "a.jpg")

    [plain] = faces(write(tmp_path / "plain", SETS[layout]))
    [face] = faces(write(tmp_path / "other", {renamed(n): t for n, t in SETS[layout].items()}))
    np.testing.assert_array_equal(face.points, plain.points)
    assert (face.split, face.path.is_file()) == ("test", True)


@pytest.mark.parametrize("kind", ["json", "jsonl", "csv", "coco", "xml"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_may_have_a_capital_suffix_and_be_saved_by_windows(kind, encoding):
    path = run(kind, ["José.jpg"])
    edit(path, lambda text: text.replace("\\u00e9", "é").replace("\n", "\r\n"), encoding)
    path.rename(path.name.upper())
    [face] = faces()
    assert (face.name, face.points.tolist()) == ("José.jpg", POINTS.tolist())


def test_a_name_in_an_unknown_code_page_is_explained():
    edit(run("csv", ["Фото.jpg"]), str, "cp1251")
    with pytest.raises(LabelError, match=r"line 2: .* no such picture.* as UTF-8"):
        FaceSet(".", validation=0).split("train")


def test_a_total_row_is_no_face(tmp_path):
    write(tmp_path, {"a.jpg": None})
    run("csv", ["a.jpg", "Total"])
    with pytest.raises(LabelError, match=r"line 3: Total: .* no such picture"):
        FaceSet(".", validation=0).split("train")


def test_an_ambiguous_folder_lists_its_layouts_and_takes_a_name(tmp_path):
    write(tmp_path, {**SETS["mtfl"], "notes.json": "{}", "Boxes.CSV": "image,x0,y0,x1,y1"})
    assert faces()[0].name == "a.jpg"
    run("coco", ["b.jpg"])
    with pytest.raises(LabelError, match=r"layouts: mtfl, coco \(a\.coco\.json\); .* layout="):
        faces()
    assert [faces(layout=name)[0].name for name in ("mtfl", "coco")] == ["a.jpg", "b.jpg"]
    assert faces(Path("a.coco.json").rename("labels.txt"), layout="coco")[0].name == "b.jpg"
    with pytest.raises(LabelError, match="no labels found in the layout 'wflw'"):
        faces(layout="wflw")
    with pytest.raises(ValueError, match=f"one of {', '.join(LAYOUTS)}, not 'voc'"):
        faces(layout="voc")


@pytest.mark.parametrize("as_text", [str, lambda v: [*map(str, v)], lambda v: str(v)[1:-1]])
def test_coco_numbers_may_be_text(as_text):
    content = json.loads((path := run("coco", ["a.jpg", "b.jpg", "c.jpg"])).read_text())
    for note in content["annotations"]:
        note |= {key: as_text(note[key]) for key in ("keypoints", "bbox")}
        note |= {key: str(note[key]) for key in ("id", "image_id", "iscrowd")}
    content["annotations"][1]["iscrowd"] = "1"
    path.write_text(json.dumps(content))
    assert [face.name for face in faces()] == ["a.jpg", "c.jpg"]
    assert (faces()[0].points.tolist(), faces()[0].box.tolist()) == (POINTS.tolist(), BOX)


@pytest.mark.parametrize("blank", ["", "NA", "#N/A"])
def test_an_empty_cell_of_celeba_is_a_point_without_a_label(blank, tmp_path):
    rows = CELEBA_ROW.replace(",45,", f",{blank},") + "b.jpg" + f",{blank}" * 10
    write(tmp_path, {"list_landmarks_celeba.csv": CELEBA + rows, "img_celeba/a.jpg": ""})
    [face] = faces()
    np.testing.assert_array_equal(face.points, [*POINTS[:2], [np.nan] * 2, *POINTS[3:]])


def test_an_emptied_partition_does_not_put_test_faces_in_training(tmp_path):
    with pytest.raises(LabelError, match=r"a\.jpg is not in list_eval_partition"):
        faces(write(tmp_path, {**SETS["celeba"], "Eval/list_eval_partition.txt": ""}))


def test_a_row_without_points_is_left_out_and_a_blank_box_is_placed_as_the_others():
    lines = run("csv", [f"{name}.jpg" for name in "abcd"]).read_text().splitlines()
    rows = [line.split(",") for line in lines]
    rows[1][3:7], rows[1][11:] = [""] * 4, ["", "", *map(str, 2 * POINTS[1:].ravel())]
    rows[2][11:] = [""] * 10
    Path("a.csv").write_text("\n".join(map(",".join, rows)))
    assert [face.name for face in faces()] == ["a.jpg", "c.jpg", "d.jpg"]
    np.testing.assert_allclose([f.box for f in faces()], [2 * np.array(BOX), BOX, BOX], atol=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("_", " ").title().replace("A.Jpg", "a.jpg"),
        lambda text: text.replace("30.0", '"30,0"'),
        lambda text: text.replace("30.0", "30.000").replace(",", ";").replace(".0", ",0"),
        lambda text: text.replace("_y\n", "_y,note\n").replace("71.0\n", '71.0,"two\nlines"\n'),
    ],
)
def test_a_spreadsheets_titles_numbers_and_notes_change_nothing(change):
    edit(run("csv", ["a.jpg"]), change)
    scheme, [face] = read_faces(Path())
    assert (scheme, face.points.tolist(), face.box.tolist()) == (FIVE, POINTS.tolist(), BOX)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("30.0", '"1,030"'), "line 2: '1,030' is not a number"),
        (
            lambda text: '{},note\n{},"so\n{}'.format(*text.split("\n", 2)),
            "line 2: a quote .* never closed",
        ),
        (lambda text: text.replace("image", "file"), "a header must name"),
    ],
)
def test_an_ambiguous_csv_is_refused(change, message):
    edit(run("csv", ["a.jpg", "b.jpg"]), change)
    with pytest.raises(LabelError, match=message):
        faces()


@pytest.mark.parametrize(
    "text",
    [CFP.replace("\n", ",\n"), CFP.replace(",", ";").replace(".", ","), "nan" + CFP[2:]],
)
def test_a_cfp_profile_keeps_its_side(text, tmp_path):
    [face] = faces(write(tmp_path, {"Fiducials/001/profile/a.txt": text}))
    assert face.points[[1, 30]].tolist() == [[11, 21.5], [31, 41.5]]


@pytest.mark.parametrize("kind", ["json", "jsonl", "csv", "coco", "xml"])
def test_reading_takes_little_more_memory_than_the_text(kind):
    points = np.random.default_rng(0).uniform(100, 900, (68, 2)).round(2)
    names = [f"{index}.jpg" for index in range(150)]
    path = run(kind, names, [record(name, points) for name in names], IBUG68)
    faces(path)
    tracemalloc.start()
    try:
        assert len(faces(path)) == 150
        assert tracemalloc.get_traced_memory()[1] < 150 * 8000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("judged", [",,,", "0.1,0.2,1.5,2.5"])
@pytest.mark.parametrize("cells", ["10,20,30,5,40", "10,30,40", "30,40"])
def test_a_csv_row_with_a_cell_too_many_or_too_few_is_refused(cells, judged):
    header = "image,a_x,a_y,b_x,b_y,confidence,a_occlusion,b_occlusion,a_uncertainty,b_uncertainty"
    whole = f"{header}\na.jpg,10,20,30,0.5,0.9,{judged}\nb.jpg,10,20,30,40\n"
    Path("a.csv").write_text(whole)
    assert [face.points[1, 1] for face in faces()] == [0.5, 40]
    Path("a.csv").write_text(f"{whole}c.jpg,{cells},0.9,{judged}\n")
    with pytest.raises(LabelError, match="line 4"):
        faces()
