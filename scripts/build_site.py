"""MkDocs hooks for `make docs`: the README as the front page, and the API reference.

Every page of docs/ is listed, in the order in which the README's tables link to them.
"""

import re
from collections import defaultdict
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import torch_align

ROOT = Path(__file__).parent.parent


class FenceExamples(griffe.Extension):
    """Shows doctests as code. Markdown would take `>>>` for a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring and "Examples:" not in obj.docstring.value:
            doctest = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
            obj.docstring.value = doctest.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)


def reference_pages() -> dict[str, str]:
    """A page for each subpackage, with its part of what the package and the subpackages export."""
    package = griffe.load("torch_align", search_paths=[ROOT])
    exported = [(package, name) for name in torch_align.__all__ if not name.startswith("_")]
    for module in package.modules.values():
        exported += [(module, str(name)) for name in module.exports or ()]
    entries: dict[str, dict[str, str]] = defaultdict(dict)
    for module, name in exported:
        member = module.members[name]
        target = member.final_target if member.is_alias else member
        entry = f"::: {member.path}\n    options: {{show_if_no_docstring: {target.is_attribute}}}"
        entries[target.path.split(".")[1]].setdefault(target.path, entry)
    return {
        f"api/{layer}.md": "\n\n".join([f"# {layer.capitalize()}", *entries[layer].values()])
        for layer in sorted(entries)
    }


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme, reference = (ROOT / "README.md").read_text("utf-8"), reference_pages()
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?\.md)\)", readme, re.MULTILINE)
    manual = dict.fromkeys([*listed, *(page.src_uri for page in files.documentation_pages())])
    generated = {
        "index.md": re.sub(r'(?<=[("])docs/', "", readme).replace("(LICENSE)", "(license.md)"),
        "license.md": f"# Licence\n\n{(ROOT / 'LICENSE').read_text('utf-8')}",
        **reference,
    }
    for path, content in generated.items():
        files.append(File.generated(config, path, content=content))
    del manual["api.md"]
    sections = {"Manual": [*manual]}, {"API reference": ["api.md", *reference]}
    config.nav = ["index.md", *sections, "license.md"]
    return files
