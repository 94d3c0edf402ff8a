"""Landmarks over HTTP. It needs `pip install flask`.

python examples/web_endpoint.py
curl -F picture=@photo.jpg 'http://127.0.0.1:8000/faces?min_score=0.5'
"""

import argparse

from flask import Flask, abort, request
from werkzeug.exceptions import HTTPException

import torch_align
from torch_align.images.decoding import open_image

MAX_BYTES = 20_000_000
# A small file can unpack to gigabytes.
MAX_PIXELS = 50_000_000


def create_app(model: str = "face68") -> Flask:
    aligner = torch_align.load(model)  # Once: all of the server's threads share it.
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BYTES

    @app.post("/faces")
    def find_faces() -> dict:
        if "picture" not in request.files:
            abort(400, "send a form with a file in its field 'picture'")
        content = request.files["picture"].read()
        try:
            with open_image(content) as header:
                pixels = header.width * header.height
            if pixels > MAX_PIXELS:
                abort(413, f"the picture has {pixels:,} pixels, and the limit is {MAX_PIXELS:,}")
            faces = aligner.predict(content, min_score=float(request.args.get("min_score", 0)))
        except (OSError, ValueError) as error:
            abort(400, str(error))
        rows = zip(faces.boxes.tolist(), faces.scores.tolist(), faces.points.tolist(), strict=True)
        found = [{"box": box, "score": score, "points": points} for box, score, points in rows]
        return {"width": faces.size[0], "height": faces.size[1], "faces": found}

    @app.errorhandler(HTTPException)
    def as_json(error: HTTPException) -> tuple[dict, int]:
        is_too_long = (request.content_length or 0) > MAX_BYTES
        cause = f"an upload may have {MAX_BYTES:,} bytes" if is_too_long else error.description
        return {"error": cause}, error.code

    return app


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="face68", help="a shipped model's name, or a file")
    parser.add_argument("--host", default="127.0.0.1", help="default: this machine alone")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args(arguments)
    create_app(options.model).run(options.host, options.port, debug=False)


if __name__ == "__main__":
    main()
