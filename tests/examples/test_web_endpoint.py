import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from examples.web_endpoint import MAX_BYTES, create_app, main


@pytest.fixture(scope="module")
def client():
    return create_app().test_client()


def upload(client, content, query=""):
    return client.post(f"/faces{query}", data={"picture": (io.BytesIO(content), "upload")})


def blank(width, height):
    Image.new("1", (width, height)).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def test_an_upload_gets_the_librarys_points(client, photo_path, photo_face):
    content = Path(photo_path).read_bytes()
    answer = upload(client, content).json
    assert (answer["width"], answer["height"]) == (512, 600)
    points = [face["points"] for face in answer["faces"]]
    np.testing.assert_allclose(points, photo_face.points, atol=0.01)
    assert upload(client, content, "?min_score=1").json["faces"] == []
    assert upload(client, blank(50, 50)).json["faces"] == []


def test_a_bad_request_gets_its_cause(client, photo_path):
    content = Path(photo_path).read_bytes()
    for answer, status, cause in [
        (upload(client, b""), 400, "empty, damaged or not a picture"),
        (upload(client, photo_path.encode()), 400, "empty, damaged or not a picture"),
        (upload(client, content[:9000]), 400, "truncated"),
        (upload(client, content, "?min_score=7"), 400, "min_score is from 0 to 1"),
        (upload(client, content, "?min_score=high"), 400, "'high'"),
        (client.post("/faces", data={"picture": "a.jpg"}), 400, "a file in its field 'picture'"),
        (upload(client, bytes(MAX_BYTES)), 413, "20,000,000 bytes"),
        (upload(client, blank(8000, 8000)), 413, "64,000,000 pixels"),
        (client.get("/faces"), 405, "not allowed"),
    ]:
        assert answer.status_code == status
        assert cause in answer.json["error"]


def test_it_serves_this_machine_alone_and_without_a_debugger(monkeypatch):
    calls = []
    monkeypatch.setenv("FLASK_DEBUG", "1")
    monkeypatch.setattr("werkzeug.serving.run_simple", lambda *a, **k: calls.append((a[0], k)))
    main([])
    [(host, options)] = calls
    assert (host, options["use_debugger"]) == ("127.0.0.1", False)
