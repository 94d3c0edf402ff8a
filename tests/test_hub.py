import ast
import runpy
import sys
from pathlib import Path

import torch

import torch_align
from tests.helpers import REPOSITORY

ABOVE_INFERENCE = {"data", "evaluation", "training", "cli"}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_the_dependencies_are_those_that_an_aligner_imports():
    package = REPOSITORY / "torch_align"
    needed = {
        name
        for path in package.rglob("*.py")
        if path.relative_to(package).parts[0] not in ABOVE_INFERENCE
        for name in imported_packages(path)
    }
    listed = runpy.run_path(str(REPOSITORY / "hubconf.py"))["dependencies"]
    on_first_use = {"timm", "onnx", "onnx_ir", "onnxscript"}
    assert set(listed) == needed - sys.stdlib_module_names - on_first_use - {"torch_align"}


def test_every_model_has_an_entry():
    entries = runpy.run_path(str(REPOSITORY / "hubconf.py")).items()
    public = {name for name, entry in entries if callable(entry) and not name.startswith("_")}
    assert public == set(torch_align.MODEL_NAMES)


def test_an_aligner_reaches_a_spawned_loader_worker_though_another_version_is_installed(
    photo_path, photo_face, tmp_path, monkeypatch
):
    (tmp_path / "torch_align").mkdir()
    (tmp_path / "torch_align" / "__init__.py").touch()
    others = [entry for entry in sys.path if not Path(entry, "torch_align").is_dir()]
    monkeypatch.setattr(sys, "path", [*others, str(tmp_path)])
    for _ in range(2):
        aligner = torch.hub.load(str(REPOSITORY), "face68", source="local")
    assert sys.path == [*others, str(REPOSITORY), str(tmp_path)]
    spawned = {"num_workers": 1, "multiprocessing_context": "spawn"}
    [faces] = torch.utils.data.DataLoader([photo_path], None, collate_fn=aligner.predict, **spawned)
    torch.testing.assert_close(faces.points, photo_face.points)
