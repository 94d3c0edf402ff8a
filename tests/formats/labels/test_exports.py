"""Labels as labelling tools export them."""

import json
from xml.sax.saxutils import escape

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.helpers import names, write
from torch_align import FIVE, Scheme
from torch_align.data import FaceSet, LabelError, LandmarkDataModule
from torch_align.formats.labels.layouts import read_faces

PARTS = ["snout", "fin", "tail"]
FISH = [[20, 10], [60, 30], [100, 20]]
NO_FIN = [FISH[0], [np.nan] * 2, FISH[2]]
LOWER = [[x, y + 50] for x, y in FISH]
BOX, LOWER_BOX = [10, 5, 110, 40], [10, 55, 110, 90]


def export(root, files, *pictures):
    write(root, {name: t if isinstance(t, str) else json.dumps(t) for name, t in files.items()})
    for name in pictures:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (200, 100)).save(root / name)
    return root


def check(root, expected):
    """`expected` has each face's picture and points."""
    scheme, faces = read_faces(root)
    assert [face.name for face in faces] == [name for name, _ in expected]
    assert all(face.path.is_file() for face in faces)
    np.testing.assert_allclose([f.points for f in faces], [p for _, p in expected], atol=1e-4)
    return scheme, faces


def coco(picture, skeleton=((1, 2), (2, 3)), flag=2):
    points = [*FISH[0], 2, *FISH[1], flag, *FISH[2], 1]
    note = {"id": 0, "image_id": 0, "category_id": 1, "bbox": [10, 5, 100, 35], "keypoints": points}
    kinds = [
        {"id": 0, "name": "fishes", "supercategory": "none"},
        {"id": 1, "name": "fish", "keypoints": PARTS, "skeleton": skeleton},
        {"id": 2, "name": "unused", "keypoints": ["a", "b"], "skeleton": []},
    ]
    return {"categories": kinds, "images": [{"id": 0, "file_name": picture}], "annotations": [note]}


def test_cvats_coco_export_is_read_from_its_folder_or_its_file(tmp_path):
    file = "annotations/person_keypoints_default.json"
    files = {file: coco("a.jpg", flag=0), "annotations/instances_default.json": coco("a.jpg")}
    export(tmp_path, files, "images/default/a.jpg")
    for root in (tmp_path, tmp_path / file):
        scheme, [face] = check(root, [("images/default/a.jpg", NO_FIN)])
        assert (scheme.names, scheme.outlines, face.box.tolist()) == (PARTS, [[0, 1, 2]], BOX)


@pytest.mark.parametrize(
    ("file", "folder", "subsets"),
    [
        ("{}/_annotations.coco.json", "{}", ["train", "valid", "test"]),
        ("annotations/person_keypoints_{}.json", "images/{}", ["Train", "Validation", "Test"]),
        ("annotations/person_keypoints_{}.json", "{}", ["train2017", "val2017", "test2017"]),
    ],
)
def test_an_exports_subsets_are_the_splits(tmp_path, file, folder, subsets):
    pictures = [f"{folder.format(subset)}/a.jpg" for subset in subsets]
    files = {file.format(subset): coco("a.jpg") for subset in subsets}
    files[file.format("empty")] = coco("a.jpg") | {"annotations": []}
    faces = LandmarkDataModule(export(tmp_path, files, *pictures)).faces
    assert [names(faces, s) for s in ("train", "validation", "test")] == [[p] for p in pictures]


@pytest.mark.parametrize(
    ("skeleton", "outlines"),
    [([[0, 1], [0, 2]], [[0, 1], [0, 2]]), ([[1, 9]], []), (None, []), ([["a", "b"]], [])],
)
def test_a_skeleton_may_count_from_0_or_be_of_no_use(tmp_path, skeleton, outlines):
    assert read_faces(export(tmp_path, {"a.json": coco("a", skeleton)}))[0].outlines == outlines


def cvat(*images, meta="task"):
    svg = '<line data-type="edge" data-node-from="7" data-node-to="4"></line>' + "".join(
        f'<circle data-node-id="{node}" data-label-name="{name}"></circle>'
        for node, name in zip((4, 5, 7), PARTS, strict=True)
    )
    labels = f"<label><name>fish</name><type>skeleton</type><svg>{escape(svg)}</svg></label>"
    labels += "".join(f"<label><name>{name}</name><parent>fish</parent></label>" for name in PARTS)
    top = f"<version>1.1</version><meta><{meta}><labels>{labels}</labels></{meta}></meta>"
    body = "".join(
        f'<image id="{i}" {a}>{shapes}</image>\n' for i, (a, shapes) in enumerate(images)
    )
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{top}\n{body}</annotations>'


def dots(label, points, more=""):
    return f'<points label="{label}" {more} points="{";".join(f"{x},{y}" for x, y in points)}"/>'


def parts(points, more=("", "", "")):
    return "".join(dots(n, [p], m) for n, p, m in [*zip(PARTS, points, more, strict=True)][::-1])


def skeleton(points, more="", flags=("", "", ""), label="fish"):
    return f'<skeleton label="{label}" {more}>{parts(points, flags)}</skeleton>'


def box(corners, more=""):
    return '<box label="body" xtl="{}" ytl="{}" xbr="{}" ybr="{}" {}/>'.format(*corners, more)


def test_cvats_skeletons_keep_their_order_boxes_and_subsets(tmp_path):
    flags = 'occluded="1" outside="0"', 'outside="1"', ""
    first = skeleton(FISH, 'group_id="1"', flags) + box([0, 0, 200, 45]) + box(BOX, 'group_id="1"')
    images = [
        ('name="a.jpg" subset="Train"', first + skeleton(LOWER) + box(LOWER_BOX)),
        ('name="unlabelled.jpg" subset="Train"', ""),
        ('name="a.jpg" subset="Test"', skeleton(FISH) + box(BOX) + dots("bubble", FISH)),
    ]
    train, test = "images/Train/a.jpg", "images/Test/a.jpg"
    export(tmp_path, {"annotations.xml": cvat(*images, meta="project")}, train, test)
    scheme, faces = check(tmp_path, [(train, NO_FIN), (train, LOWER), (test, FISH)])
    assert (scheme.names, scheme.outlines) == (PARTS, [[2, 0]])
    assert [face.box.tolist() for face in faces] == [BOX, LOWER_BOX, BOX]
    assert [face.split for face in faces] == ["train", "train", "test"]


@pytest.mark.parametrize(
    ("shapes", "order"),
    [
        (dots("fish", FISH) + dots("fish", LOWER), [0, 1, 2]),
        (parts(FISH, ['group_id="1"'] * 3) + parts(LOWER, ['group_id="2"'] * 3), [1, 0, 2]),
        (parts(FISH) + parts(LOWER) + box(LOWER_BOX) + box(BOX), [1, 0, 2]),
    ],
)
def test_cvats_points_make_objects_by_shape_group_or_box(tmp_path, shapes, order):
    frame = "images/frame_000000.PNG"
    export(tmp_path, {"annotations.xml": cvat(('name="frame_000000"', shapes))}, frame)
    check(tmp_path, [(frame, np.array(points)[order]) for points in (FISH, LOWER)])


def task(image, *notes, number=1):
    return {"id": number, "annotations": list(notes), "data": {"image": image}, "predictions": []}


def regions(points, corners=None, parent=None):
    values = [
        {"x": x / 2, "y": y, "width": 0.3, "keypointlabels": [name]}
        for name, (x, y) in zip(PARTS, points, strict=True)
        if not np.isnan(x)
    ]
    size = {"original_width": 400, "original_height": 200}
    found = [{"value": value, "parentID": parent, **size} for value in values]
    if corners:
        x0, y0, x1, y1 = corners
        value = {"x": x0 / 2, "y": y0, "width": (x1 - x0) / 2, "height": y1 - y0, "rotation": 0}
        found.append({"id": parent or str(corners), "value": value, **size})
    return found


def note(result, day=1, **facts):
    return {"result": result, "updated_at": f"2024-01-0{day}T10:00:00Z", "lead_time": 2, **facts}


def by_name(points):
    return np.array(points)[[1, 0, 2]]


@pytest.mark.parametrize(
    ("image", "picture"),
    [
        ("/data/upload/3/0a1b2c3d-my_fish_1.jpg", "images/my fish (1).jpg"),
        ("/data/upload/3/0a1b2c3d-a.jpg", "0a1b2c3d-a.jpg"),
        ("/data/local-files/?d=home/me/tank%202/a%2Bb.jpg", "tank 2/a+b.jpg"),
        ("/data/local-files/?d=Users%5Cme%5Ca.jpg", "photos/a.jpg"),
        ("https://example.org/fish/a.jpg?signature=1", "a.jpg"),
        ("s3://bucket/fish/a.jpg", "fish/a.jpg"),
    ],
)
def test_label_studios_pictures_are_found(tmp_path, image, picture):
    export(tmp_path, {"project-3.json": [task(image, note(regions(FISH, BOX)))]}, picture)
    scheme, [face] = check(tmp_path, [(picture, by_name(FISH))])
    assert (scheme.names, face.box.tolist()) == (sorted(PARTS), BOX)


def test_label_studios_ground_truth_or_last_annotation_counts(tmp_path):
    right, wrong = regions(NO_FIN), regions(LOWER)
    tasks = [
        task("a.jpg", note(right, 2), note(wrong, 1), note(wrong, 3, was_cancelled=True)),
        task("b.jpg", note(regions(FISH), ground_truth=True), note(wrong, 2), number=2),
        task("c.jpg", note(wrong, was_cancelled=True), number=3),
        task("d.jpg", number=4),
    ]
    export(tmp_path, {"a.json": tasks}, "a.jpg", "b.jpg")
    check(tmp_path, [("a.jpg", by_name(NO_FIN)), ("b.jpg", by_name(FISH))])


def test_label_studios_objects_are_told_apart_by_parent_or_in_json_min_by_box(tmp_path):
    full = task("a.jpg", note(regions(FISH, [0, 0, 200, 100], "p") + regions(LOWER, BOX, "q")))
    flat = [r["value"] for r in regions(FISH, BOX) + regions(LOWER, LOWER_BOX)]
    record = {"id": 1, "img": "a.jpg", "keypoints": flat, "lead_time": 1, "updated_at": "2024"}
    older = record | {"keypoints": flat[:3], "updated_at": "2023"}
    for content in ([full], [record, older]):
        export(tmp_path, {"a.json": content}, "a.jpg")
        check(tmp_path, [("a.jpg", by_name(FISH)), ("a.jpg", by_name(LOWER))])


def test_a_point_left_out_of_the_only_group_is_still_its_objects(tmp_path):
    shapes = parts(FISH, ['group_id="1"', "", 'group_id="1"'])
    check(export(tmp_path, xml(shapes), "a.jpg"), [("a.jpg", by_name(FISH))])


def test_named_points_follow_the_scheme_that_is_asked_for(tmp_path):
    export(tmp_path, {"a.json": [task("a.jpg", note(regions(NO_FIN)))]}, "a.jpg")
    [face] = read_faces(tmp_path, Scheme("fish", PARTS))[1]
    np.testing.assert_array_equal(face.points, NO_FIN)
    with pytest.raises(LabelError, match="scheme 'cat' has no point 'snout'"):
        read_faces(tmp_path, Scheme("cat", ["tail", "ear"]))


def dlc(*rows, index=1, animals=None, body=PARTS):
    columns = [(a, part) for a in animals or [""] for part in (["wall"] if a == "single" else body)]
    header = {
        "scorer": ["me"] * 2 * len(columns),
        "individuals": [animal for animal, _ in columns for _ in "xy"],
        "bodyparts": [part for _, part in columns for _ in "xy"],
        "coords": ["x", "y"] * len(columns),
    }
    lines = [k + "," * index + ",".join(v) for k, v in header.items() if any(v)]
    lines += [",".join([name, *map(str, np.ravel(p))]).replace("nan", "") for name, p in rows]
    return "\n".join(lines) + "\n"


def test_a_deeplabcut_project_is_read_whole_or_by_video(tmp_path):
    one, two = "labeled-data/one", "labeled-data/renamed"
    rows = [(r"labeled-data\one\img0.png", NO_FIN), ("labeled-data/one/img1.png", [np.nan] * 6)]
    files = {
        f"{one}/CollectedData_me.csv": dlc(*rows),
        f"{one}/machinelabels.csv": dlc((f"{one}/img0.png", LOWER)),
        f"{two}/CollectedData_me.csv": dlc(
            ("labeled-data,two,img0.png", FISH[::-1]), index=3, body=PARTS[::-1]
        ),
    }
    export(tmp_path, files, f"{one}/img0.png", f"{two}/img0.png")
    scheme, _ = check(tmp_path, [(f"{one}/img0.png", NO_FIN), (f"{two}/img0.png", FISH)])
    assert scheme.names == PARTS
    check(tmp_path / one, [("img0.png", NO_FIN)])
    check(tmp_path / "labeled-data", [("one/img0.png", NO_FIN), ("renamed/img0.png", FISH)])


def test_each_of_deeplabcuts_individuals_is_a_face(tmp_path):
    row = "labeled-data,v,a.png", [*FISH, *LOWER, [1, 1]]
    text = dlc(row, index=3, animals=["a", "b", "single"]).replace("\n", ",a note\n")
    check(export(tmp_path, {"a.csv": text}, "a.png"), [("a.png", FISH), ("a.png", LOWER)])


def test_five_named_parts_that_lie_like_a_face_keep_their_names(tmp_path):
    points = [[30, 31], [60, 32], [45, 50], [35, 70], [55, 71]]
    body = ["ear_a", "ear_b", "neck", "hip_a", "hip_b"]
    assert read_faces(export(tmp_path, {"a.csv": dlc(("a", points), body=body)}))[0].names == body
    numbered = dlc(("a", points), body=list("12345"))
    assert read_faces(export(tmp_path, {"a.csv": numbered}))[0] == FIVE


@pytest.mark.parametrize(
    "text",
    [
        "id,X1,Y1,X2,Y2,X3,Y3\na.jpg,20,10,,,100,20\n",
        "My x and y\nid;x_0;x_1;x_2;x_3;y_0;y_1;y_2;y_3\na;20,0;-1;100;5;10;-1;20;5\n",
        '"","id","file","X3","Y3","X1","Y1","X2","Y2"\n"1",7,"C:\\fish\\A.JPG",100,20,20,10,NA,NA',
    ],
)
def test_a_plain_csv_of_numbered_points(tmp_path, text):
    export(tmp_path, {"labels.csv": text, "mine.csv": "image,x0,y0,x1,y1"}, "images/a.jpg")
    [face] = FaceSet(tmp_path, validation=0).split("train")
    assert face.name == "images/a.jpg"
    np.testing.assert_array_equal(face.points[:3], NO_FIN)


TPS = "LM=3\n20.00000 90.00000\n60.00000 70.00000\n100.00000 80.00000\n"
CURVE = "CURVES=1\nPOINTS=2\n5 6\n7 8\n"


def test_tps_counts_from_the_bottom_in_pixels(tmp_path):
    first = f"{TPS}OUTLINES=1\nPOINTS=1\n1 1\nIMAGE=C:\\fish\\a.jpg\nID=0\nSCALE=0.01\n"
    second = "lm = 3\n20,00000\t90\n-1 -1\n100 80\nID=b\nCOMMENT=x=1\n"
    export(tmp_path, {"a.TPS": f"{first}LM=0\nIMAGE=c.jpg\n{second}"}, "a.jpg", "images/b.tif")
    check(tmp_path, [("a.jpg", FISH), ("images/b.tif", NO_FIN)])


def test_tps_curves_are_points_if_all_specimens_have_the_same(tmp_path, caplog):
    text = f"{TPS}{CURVE}IMAGE=a.jpg\n"
    export(tmp_path, {"a.tps": text}, "a.jpg")
    assert check(tmp_path, [("a.jpg", [*FISH, [5, 94], [7, 92]])])[0].outlines == [[3, 4]]
    check(export(tmp_path, {"a.tps": f"{text}{TPS}IMAGE=a.jpg"}), [("a.jpg", FISH)] * 2)
    assert "curves are left out" in caplog.text


def test_tps_refuses_a_picture_with_an_exif_rotation(tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 3
    Image.new("L", (200, 100)).save(tmp_path / "a.jpg", exif=exif)
    with pytest.raises(LabelError, match=r"a\.jpg has an EXIF rotation"):
        read_faces(export(tmp_path, {"a.tps": f"{TPS}IMAGE=a.jpg"}))


def xml(shapes):
    return {"a.xml": cvat(('name="a.jpg"', shapes))}


XY, ROW = "id,X1,Y1,X2,Y2,X3,Y3\n", ",20,10,60,30,100,20\n"
TURNED = [r | {"original_width": 100} for r in regions(FISH)]
UPLOADS = [task(f"/data/upload/1/{n:08}-a.jpg", note(regions(FISH)), number=n) for n in (1, 2)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({f"annotations/v{n}.json": coco("a.jpg") for n in (1, 2)}, "also labelled in .*v1.json"),
        (xml(skeleton(FISH) + skeleton(FISH, label="eel")), "the skeletons eel, fish; keep one"),
        (xml(dots("fish", FISH) + dots("fish", FISH[:2])), "image 0: .* has 2 points, where"),
        (xml(parts(FISH) + parts(LOWER)), "several points are named 'tail'; group"),
        (xml(box(BOX)), "no skeleton and no points"),
        (xml("<points"), "not well-formed XML.* line 4"),
        ({"a.xml": "<annotations><version/><track/></annotations>"}, "CVAT for images"),
        ({"a.xml": "<!DOCTYPE a><annotations><version/></annotations>"}, "DOCTYPE"),
        ({"a.json": [task("a.jpg", note(regions(FISH) * 2))]}, "task 1: .* several points"),
        ({"a.json": [task("a.jpg", note(TURNED))]}, "is 200 x 100, but was 100 x 200"),
        ({"a.json": UPLOADS}, "task 2: .* would both be the picture a.jpg"),
        ({"a.csv": dlc(("a.jpg", FISH)).replace("x,y\n", "x,likelihood\n")}, "predictions"),
        ({"a.csv": dlc(("a.jpg", FISH)).replace("fin,fin", "fin,")}, "its name over one x"),
        ({"a.csv": dlc(("a.jpg", FISH[:2]))}, "line 4: has 5 fields"),
        ({f"v/CollectedData_{n}.csv": dlc(("a.jpg", FISH)) for n in "ab"}, "also labelled"),
        ({"a.csv": dlc(("a.jpg", FISH), body=["fin", "Fin", "tail"])}, "'fin' and 'Fin'; spell"),
        ({"a.csv": XY.replace("Y3", "Z3")}, "has Z columns"),
        ({"a.csv": XY.replace("Y3", "Y4")}, "must name, once each, X1, Y1"),
        ({"a.csv": XY[3:]}, "needs a column, such as id"),
        ({"a.csv": XY + ROW}, "line 2: names no picture"),
        ({"a.csv": f"{XY}b.jpg{ROW}"}, "line 2: b.jpg may be one/b.jpg or two/b.jpg"),
        ({"a.tps": TPS}, "line 1: has no IMAGE="),
        ({"a.tps": f"{TPS}IMAGE=three/b.jpg"}, "no picture three/b.jpg, whose height"),
        ({"a.tps": f"{TPS}1 2\nIMAGE=a.jpg"}, "line 5: is a point more than LM="),
        ({"a.tps": TPS.replace("3", "4") + "IMAGE=a.jpg"}, "fewer than its 4 points"),
        ({"a.tps": "LM3=1\n1 2 3"}, "3D"),
        ({"a.tps": "LM=2\n2.5 3.1\n8.2 4.4\nIMAGE=a.jpg"}, "neither scaled nor aligned"),
    ],
)
def test_an_ambiguous_export_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(LabelError, match=message):
        read_faces(export(tmp_path, files, "a.jpg", "one/b.jpg", "two/b.jpg"))
