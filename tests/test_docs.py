import re
import shutil

import pytest

import torch_align
from tests.helpers import REPOSITORY


@pytest.mark.parametrize(
    "page", ["README.md", "docs/predict.md", "docs/training.md", "docs/update.md", "docs/trees.md"]
)
def test_the_python_examples_run(page, photo_path, cartoons, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(photo_path, "photo.jpg")
    shutil.copytree(cartoons, "faces")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (REPOSITORY / page).read_text("utf-8"), re.S):
        exec(example, names)
    aligner = names.get("aligner") or torch_align.load("mine.safetensors")
    assert len(aligner.predict("photo.jpg")) == 1
