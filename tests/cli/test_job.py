"""Large jobs: resuming, shards, the summary, files known by their content, and the Spark page."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.helpers import REPOSITORY
from torch_align import Aligner
from torch_align.cli import main
from torch_align.cli.inputs import find_inputs
from torch_align.cli.shards import Shard
from torch_align.cli.workers import map_forked
from torch_align.formats.labels.layouts import read_faces
from torch_align.images.webm import VideoWriter

FORKS = pytest.mark.skipif(sys.platform != "linux", reason="only Linux gets forked workers")
OUTPUTS = ["a.json", "a.jsonl", "a.csv", "a.coco.json", "a.xml", "pts --format pts"]
PICTURES = "--crops out/crops --draw out/drawn"


@pytest.fixture(scope="module")
def head(photo):
    return cv2.resize(photo[40:440, 90:430], (96, 112), interpolation=cv2.INTER_AREA)


@pytest.fixture(autouse=True)
def photos(head, aligner, tmp_path, monkeypatch):
    """Five pictures, of which 1.jpg has no face."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch_align.cli.job.load_aligner", lambda _: aligner)
    Path("in/more").mkdir(parents=True)
    for number, name in enumerate(["0.jpg", "1.jpg", "2.bmp", "more/3.jpg", "more/4.jpg"]):
        Image.fromarray(np.roll(head, 2 * number, 1) * (number != 1)).save(f"in/{name}")


@pytest.fixture
def run(monkeypatch, capsys):
    """Gives the status, how many pictures were searched, and standard error."""
    find = Aligner.find

    def run(arguments, stop_after=None, command="predict"):
        calls = []

        def counted(*arguments):
            if len(calls) == stop_after:
                raise KeyboardInterrupt
            calls.append(1)
            return find(*arguments)

        monkeypatch.setattr(Aligner, "find", counted)
        monkeypatch.setattr("torch_align.cli.job.threads_for", lambda _: 1)
        return main([command, *arguments.split()]), len(calls), capsys.readouterr().err

    return run


def taken(folder="out"):
    """All that a folder holds, hidden or not. It is removed."""
    files = {path: path.is_dir() or path.read_bytes() for path in Path(folder).rglob("*")}
    shutil.rmtree(folder)
    return files


def write_clip(name, head):
    with VideoWriter(Path("clip.mp4"), 25) as clip:
        for _ in range(3):
            clip.write(head)
    Path("clip.mp4").rename(name)


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_resumed_run_gives_what_an_unbroken_one_does(run, output):
    command = f"in {PICTURES} --output out/{output}"
    status, _, summary = run(command)
    expected = taken()
    assert run(command, stop_after=2)[0] == run(command, stop_after=1)[0] == 130
    assert run(command) == (status, 2, "torch-align: resuming: 3 of 5 files are done\n" + summary)
    assert taken() == expected


@FORKS
def test_a_killed_run_with_workers_is_resumed_and_holds_its_output_until_then(run):
    for number in range(100):
        shutil.copy("in/1.jpg" if number % 10 else "in/0.jpg", f"in/more/x{number:02}.jpg")
    command = f"in {PICTURES} --output out/a.jsonl"
    os.mkfifo(pipe := Path("in/more/x89.png"))  # Its worker waits, so the run cannot end.
    threads = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2", "PYTHONPATH": str(REPOSITORY)}
    words = [sys.executable, "-m", "torch_align", "predict", *command.split()]
    with subprocess.Popen(words, env=os.environ | threads, stderr=subprocess.PIPE) as process:
        try:
            deadline = time.monotonic() + 300
            while sum(p.read_text().count("\n") for p in Path("out").glob("*.partial.*")) < 95:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            status, count, errors = run(command)
            assert (status, count, "another run is writing" in errors) == (1, 0, True)
        finally:
            process.kill()
            with pipe.open("r+b", buffering=0):
                pipe.unlink()
        assert process.stderr.read() == b""  # This ends only once every worker has.
    [partial] = Path("out").glob("*.partial.*")
    Path("out/crops/more", partial.name[1:]).touch()
    (another_shards := Path("out/crops/.0123456789abcdef.partial.png")).touch()
    assert run(command)[:2] == (0, 10)
    another_shards.unlink()
    resumed = taken()
    run(command)
    expected = taken()
    assert resumed.keys() == expected.keys()
    # Kernels that this process has just compiled may differ from cached ones in the last bits.
    texts = [files[Path("out/a.jsonl")].decode() for files in (resumed, expected)]
    one, other = (re.split(r"(-?\d+\.\d+(?:e-\d+)?)", text) for text in texts)
    assert one[::2] == other[::2]
    np.testing.assert_allclose(np.float64(one[1::2]), np.float64(other[1::2]), atol=0.11)


@FORKS
def test_workers_keep_the_order_and_one_that_dies_is_an_error():
    results = list(map_forked(lambda item: (item, os.getpid()), range(99), 2))
    assert [item for item, _ in results] == [*range(99)]
    assert len({pid for _, pid in results} - {os.getpid()}) == 2
    with pytest.raises(OSError, match="a worker process has died"):
        list(map_forked(lambda item: item == 9 and os._exit(1), range(99), 2))


def test_a_full_disk_ends_the_run_and_loses_nothing(run):
    resource = pytest.importorskip("resource")
    run(command := "in --output out/a.csv")
    expected, limits = taken(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, limits[1]))
    try:
        status, first, errors = run(command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, 1 < first < 5, "is the disk full" in errors) == (1, True, True)
    assert run(command)[:2] == (0, 5 - (first - 1))
    assert taken() == expected


def change_picture():
    """Its size and its time stay."""
    before = Path("in/2.bmp").stat()
    Image.open("in/2.bmp").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save("in/2.bmp")
    os.utime("in/2.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "option", "searched"),
    [
        (change_picture, "", 2),
        (lambda: Path("in/0.jpg").unlink(), "", 1),
        (lambda: next(Path("out/crops").glob("0.*")).unlink(), "", 2),
        (lambda: next(Path("out/drawn").glob("1.*")).write_text("other"), "", 2),
        (lambda: None, "--min-face 50", 5),
    ],
)
def test_nothing_stale_is_used(run, change, option, searched):
    run(command := f"in {PICTURES} --output out/a.json", stop_after=4)
    change()
    assert run(f"{command} {option}")[:2] == (0, searched)
    resumed = taken()
    run(f"{command} {option}")
    assert taken().items() <= resumed.items()  # A removed picture's crop stays.


def test_other_weights_under_the_same_name_start_again(run, aligner, monkeypatch):
    run("in --output a.json", stop_after=4)
    other = Aligner(aligner.landmarker, aligner.detector)
    monkeypatch.setattr("torch_align.cli.job.load_aligner", lambda _: other)
    assert run("in --output a.json")[:2] == (0, 5)


@pytest.mark.parametrize("output", ["a.json", "pts --format pts"])
def test_only_what_failed_is_tried_again(run, output):
    Path("in/5.jpg").write_text("not whole yet")
    Path("out/crops").mkdir(parents=True)
    Path("out/crops/more").touch()
    status, _, errors = run(command := f"in --crops out/crops --output out/{output}")
    assert (status, "3 of 6 inputs failed" in errors, "journal is kept" in errors) == (1, 1, 1)
    Path("out/crops/more").unlink()
    shutil.copy("in/0.jpg", "in/5.jpg")
    assert run(command)[:2] == (0, 3)
    assert len(list(Path("out/crops").rglob("*.png"))) == 5
    assert not list(Path("out").rglob(".*"))


def test_a_pts_folder_is_not_finished_with_other_options_or_pictures(run):
    run(command := "in --output out --format pts", stop_after=3)
    status, searched, errors = run(f"{command} --min-face 50")
    assert (status, searched, "half done with another model or other" in errors) == (1, 0, True)
    change_picture()
    Path("in/0.jpg").touch()
    status, _, errors = run(command)
    assert (status, re.findall(r"(\S+): has changed", errors)) == (1, [str(Path("in/2.bmp"))])


def test_a_damaged_journal_is_named(run):
    Path(".a.json.journal").write_text("not a journal" * 99)
    status, _, errors = run("in --output a.json")
    assert (status, "delete it to start again" in errors) == (1, True)


def test_a_finished_video_is_not_tracked_again(run, head, monkeypatch):
    for name in ("a.mp4", "b.mp4"):
        write_clip(name, head)
    run(command := f"a.mp4 b.mp4 {PICTURES} --output out/a.csv")
    expected, frames, write = taken(), [], VideoWriter.write

    def counted(writer, *arguments):
        frames.append(writer.path.name[0])
        if len(frames) == 5:
            raise KeyboardInterrupt
        write(writer, *arguments)

    monkeypatch.setattr(VideoWriter, "write", counted)
    assert run(command)[0] == 130
    assert "6 faces in 0 pictures and 6 frames of 2 videos" in run(command)[2]
    assert ("".join(frames), taken()) == ("aaabbbbb", expected)


def test_a_resumed_review_is_of_all_the_pictures(run):
    run(command := "in --output out/a.json --review out/review --review-count 2")
    expected = taken()
    run(command, stop_after=4)
    assert run(command)[:2] == (0, 4)  # The last, the two most doubtful, and the empty one.
    assert taken() == expected


def test_label_counts_the_faces_that_an_earlier_run_dropped(run):
    command = "in --model face68 --tolerance 0.01 --output a.json"
    run(command, stop_after=4, command="label")
    errors = run(command, command="label")[2]
    assert ("resuming" in errors, "labelled 0 of the 4 faces" in errors) == (True, True)


def test_shards_make_up_the_job_wherever_it_is_mounted(run):
    run(f"in {PICTURES} --output out/a.jsonl")
    whole = taken()
    lines = whole.pop(Path("out/a.jsonl")).splitlines()
    for number in range(1, 7):  # More than there are pictures, so that one has none.
        assert run(f"in {PICTURES} --output out/a.jsonl --shard {number}/6")[0] == 0
    parts = taken()
    joined = b"".join(parts.pop(Path(f"out/a.{number}-of-6.jsonl")) for number in range(1, 7))
    assert (sorted(joined.splitlines()), parts) == (sorted(lines), whole)

    # Machines with other versions must agree, so the shares are fixed.
    Path("in").rename("elsewhere")
    share = find_inputs([Path("elsewhere").absolute()]).shard(Shard(1, 2))
    assert [name.as_posix() for name in share.names.values()] == [
        "0.jpg",
        "more/3.jpg",
        "more/4.jpg",
    ]
    for number in (1, 2):
        run(f"elsewhere --output out --format pts --shard {number}/2")
    assert len(read_faces(Path("out"))[1]) == 4
    run("elsewhere --output a.coco.json --shard 3/10")
    assert Path("a.03-of-10.coco.json").is_file()


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2", "a/b"])
def test_a_bad_shard_is_refused(run, shard, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(f"in --shard {shard}")
    assert "I from 1 to N" in capsys.readouterr().err


def test_files_are_known_by_their_content(run, head):
    for name in ("a.png", "b.mp4", "c"):
        shutil.copy("in/0.jpg", f"in/{name}")
    for name in ("in/d.jpg", "in/e"):
        write_clip(name, head)
    for name in ("0.txt", "broken.jpg"):
        Path("in", name).write_text("text")
    assert run("in --output out --format pts")[2].splitlines()[1] == (
        "torch-align: 7 faces in 8 pictures; 1 picture without a face; 1 of 9 inputs failed; "
        "3 other files skipped (2 videos: a video must be named itself)"
    )
    assert sorted(p.stem for p in Path("out").glob("*.pts")) == ["0", "2", "a", "b.mp4", "c"]
    assert run("in/b.mp4 in/d.jpg in/e --output a.json")[0] == 0
    frames = [record.get("frame") for record in json.loads(Path("a.json").read_text())]
    assert frames == [None, 0, 1, 2, 0, 1, 2]


def test_listing_opens_one_file_and_no_output_replaces_a_picture(run, monkeypatch):
    with monkeypatch.context() as patch:
        opened = []
        patch.setattr("torch_align.cli.inputs.kind_of", opened.append)
        assert (len(find_inputs([Path("in"), Path("in/more")]).pictures), len(opened)) == (5, 2)
    shutil.copy("in/0.jpg", "in/a.json")
    assert "is an input" in run("in --output in/a.json")[2]
    shutil.copy("in/0.jpg", "0.jpg.landmarks.jpg")
    Path("in/link.jpg").symlink_to("../0.jpg.landmarks.jpg")
    assert "is an input" in run("in --draw .")[2]
    assert Path("in/link.jpg").read_bytes() == Path("in/0.jpg").read_bytes()


@pytest.fixture
def spark_page():
    """The driver's code, with the worker's module and the pictures in place."""
    text = (REPOSITORY / "docs/large-jobs.md").read_text("utf-8")
    worker, driver = re.findall(r"```python\n(.*?)```", text, re.S)
    Path("face_worker.py").write_text(worker)
    Path("in").rename("photos")
    Path("photos/bad.jpg").write_text("text")
    return driver


def check_rows(rows, aligner):
    rows = {Path(path).name: rest for path, *rest in rows}
    assert {name: len(points) for name, (_, points, _) in rows.items()} == {
        **dict.fromkeys(["0.jpg", "2.bmp", "3.jpg", "4.jpg"], 1),
        **dict.fromkeys(["1.jpg", "bad.jpg"], 0),
    }
    assert [name for name, (*_, error) in rows.items() if error] == ["bad.jpg"]
    np.testing.assert_allclose(rows["0.jpg"][1], aligner.predict("photos/0.jpg").points, atol=1e-3)


def test_the_spark_pages_worker_maps_a_batch(spark_page, aligner):
    paths, names = sorted(Path("photos").rglob("*.*")), {}
    exec(Path("face_worker.py").read_text(), names)
    batch = {"path": paths, "content": [path.read_bytes() for path in paths]}
    check_rows(names["find_faces"](batch), aligner)


def test_the_spark_page_runs_under_spark(spark_page, aligner, monkeypatch):
    sql = pytest.importorskip("pyspark.sql")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
    with sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
        exec(spark_page, {})
        check_rows(spark.read.parquet("faces.parquet").collect(), aligner)


def test_a_second_face_and_a_numbered_download_get_a_label_file_each(photo, tmp_path):
    (tmp_path / "web").mkdir()
    for name, pixels in (("download", np.hstack((photo, photo))), ("download.2", photo)):
        Image.fromarray(pixels).save(tmp_path / "web" / name, "JPEG")
    main(["predict", str(tmp_path / "web"), "--format=pts", f"--output={tmp_path / 'out'}"])
    assert len([*tmp_path.glob("out/*.pts")]) == 3
