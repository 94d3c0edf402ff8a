"""Whatever ends a run, the writers leave files that can be read, and lose nobody's corrections."""

import json
from pathlib import Path

import pytest

from tests.formats.labels.test_layouts import POINTS
from tests.helpers import pts_text
from torch_align import FIVE, IBUG68
from torch_align.formats.labels import pts
from torch_align.formats.labels.layouts import WRITERS, read_faces

BOX = [20, 15, 70, 85]
FILES = {
    "json": "a.json",
    "jsonl": "a.jsonl",
    "csv": "a.csv",
    "coco": "a.coco.json",
    "xml": "a.xml",
}
NAMES = ["a.jpg", "b.jpg", "c.jpg"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(name, points=POINTS, count=1):
    face = {"box": BOX, "score": 0.9, "confidence": 1, "points": points.tolist(), "hidden": []}
    return {"image": name, "width": 100, "height": 100, "faces": [face] * count}


def writer_of(kind, names, scheme=FIVE):
    return WRITERS[kind](Path(FILES.get(kind, "out")), scheme, {Path(n): Path(n) for n in names})


def run(kind, names, records=None, scheme=FIVE):
    with writer_of(kind, names, scheme) as writer:
        for each in records or map(record, names):
            writer.write(each)
    return writer.output


def pictures(root):
    return [Path(face.name).name for face in read_faces(root)[1]]


def partial():
    [path] = Path().glob("*.partial.*")
    return path


@pytest.mark.parametrize("kind", WRITERS)
def test_what_is_on_the_disk_can_be_read_after_every_record(kind):
    with writer_of(kind, NAMES) as writer:
        for count, name in enumerate(NAMES, 1):
            writer.write(record(name))
            assert pictures(Path("out") if kind == "pts" else partial()) == NAMES[:count]


@pytest.mark.parametrize("kind", FILES)
def test_a_full_disk_leaves_the_records_that_had_room(kind):
    resource = pytest.importorskip("resource")
    limits, names = resource.getrlimit(resource.RLIMIT_FSIZE), [f"{n}.jpg" for n in range(99)]
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            run(kind, names)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert partial().stat().st_size > 1500
    assert (found := pictures(partial())) == names[: len(found)]


def test_a_long_coco_file_lags_a_little_and_is_whole_after_an_interrupt():
    names = [f"{index}.jpg" for index in range(300)]
    with pytest.raises(KeyboardInterrupt), writer_of("coco", names) as writer:
        for name in names:
            writer.write(record(name))
        assert len(pictures(partial())) > 285
        raise KeyboardInterrupt
    assert pictures(partial()) == names
    assert json.loads(partial().read_text())["categories"][0]["name"] == "face"


@pytest.mark.parametrize("kind", ["json", "jsonl", "csv", "coco"])
def test_every_edited_file_is_kept(kind):
    for text in ("first", "second"):
        Path(FILES[kind]).write_text(text)
        run(kind, NAMES)
        run(kind, NAMES)
    backups = {
        path.name.removeprefix(FILES[kind]): path.read_text() for path in Path().glob("*.bak")
    }
    assert backups == {".bak": "first", ".2.bak": "second"}


@pytest.mark.parametrize("kind", ["csv", "pts"])
@pytest.mark.parametrize(("name", "code"), [("José.jpg", "utf-8-sig"), ("Jose.jpg", "ascii")])
def test_excel_is_told_of_utf8_where_it_matters(kind, name, code):
    run(kind, ["a.jpg", name])
    content = next(Path().rglob("*.csv")).read_bytes()
    assert content == content.decode(code).encode(code)
    assert name in content.decode(code)


@pytest.mark.parametrize("writes", range(1, 7))
def test_the_same_run_finishes_a_pts_folder_and_keeps_corrections(writes, monkeypatch):
    records, write, left = [record(n, count=2) for n in NAMES], pts.write_atomically, [writes]

    def failing(*arguments, **options):
        if not left[0]:
            raise KeyboardInterrupt
        left[0] -= 1
        write(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pts, "write_atomically", failing)
        run("pts", NAMES, records)
    done = list(Path("out").glob("*.pts"))
    assert len(done) == writes - 1
    assert not done or len(pictures(Path("out"))) == len(done)
    for path in done:
        path.write_text(pts_text(POINTS + 3))
    run("pts", NAMES, records)
    assert pictures(Path("out")) == sorted(2 * NAMES)
    for face in read_faces(Path("out"))[1]:
        assert (face.points == POINTS + 3 * (Path(face.origin) in done)).all()
    assert len(Path("out/pictures.csv").read_text().splitlines()) == 7
    assert not list(Path("out").glob("*.bak"))


def test_a_deleted_face_stays_deleted_and_an_edited_index_is_kept():
    run("pts", NAMES[:2])
    Path("out/a.pts").unlink()
    text = "points;image;note\r\na.pts;../a.jpg;no face\r\nb.pts;../b.jpg;é"
    Path("out/pictures.csv").write_bytes(text.encode("cp1252"))
    with writer_of("pts", NAMES) as writer:
        assert writer.done == {Path("a.jpg"), Path("b.jpg")}
    assert pictures(run("pts", NAMES)) == NAMES[1:]
    assert Path("out/pictures.csv.bak").read_bytes() == text.encode("cp1252")


def test_a_pts_folder_takes_no_namesake_and_no_other_scheme():
    run("pts", ["a.jpg"])
    with pytest.raises(FileExistsError, match=r"a\.pts: is for \.\./a\.jpg, not \.\./a\.png"):
        run("pts", ["a.png"])
    with pytest.raises(FileExistsError, match="not of this model's 68 points"):
        run("pts", ["b.jpg"], scheme=IBUG68)
