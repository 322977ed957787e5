"""The shape of the code base: imports point one way, and the metadata is whole."""

import ast
import re
import tomllib
from collections import Counter

import pytest

import kinemask

from .support import ROOT

# A folder may import itself, and anything on an earlier line.
LAYERS = [
    "errors",
    "base",
    "arrows picture runtime",
    "push examples",
    "physics selection prompts guidance",
    "backbones draft",
    "controlnet",
    "denoising",
    "sampling",
    "steering",
    "research",
    "cli",
    "__main__",
]
DRAFT_LAYERS = ["scene", "motion", "simulation", "render"]
RANK = {name: rank for rank, line in enumerate(LAYERS) for name in line.split()}
SOURCES = sorted(path.relative_to(ROOT) for folder in ("kinemask", "nodes") for path in (ROOT / folder).rglob("*.py"))
HOST = {"comfy", "comfy_api", "comfy_execution", "folder_paths", "server"}


def imports(path):
    """Every module that a file imports, as a tuple of names from the repository's root."""
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = (*(path.parts[: -node.level] if node.level else ()), *filter(None, (node.module or "").split(".")))
            yield from ((*base, alias.name) for alias in node.names)


def ours(path):
    return {name[1] for name in imports(path) if name[0] == "kinemask"} - {"__version__"}


def test_imports_point_one_way():
    wrong = []
    for path in (path for path in SOURCES if path.parts[0] == "kinemask"):
        own = path.parts[1].removesuffix(".py")
        wrong += [f"{path} imports {other}" for other in ours(path) - {own} if RANK[other] >= RANK[own]]
        wrong += [f"{path} imports nodes" for name in imports(path) if name[0] == "nodes"]
    assert not wrong


def test_a_draft_goes_from_scene_to_motion_to_render_and_only_the_scene_meets_sam2():
    for path in SOURCES:
        if path.parts[:2] == ("kinemask", "draft") and (own := path.parts[2].removesuffix(".py")) in DRAFT_LAYERS:
            used = {name[2] for name in imports(path) if name[:2] == ("kinemask", "draft")}
            assert used <= set(DRAFT_LAYERS[: DRAFT_LAYERS.index(own) + 1]), path
            assert own in ("scene", "simulation") or "selection" not in ours(path), path


def test_only_the_documented_modules_lie_loose():
    loose = {path.stem for path in (ROOT / "kinemask").glob("[!_]*.py")}
    assert loose == {"errors", "arrows", "picture", "push", "sampling", "steering"}


def test_the_tests_mirror_the_folders():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert [each for each in folders if not any((top / each).is_dir() for top in (ROOT, ROOT / "kinemask"))] == []


def test_no_two_classes_share_a_name():
    trees = (ast.parse((ROOT / path).read_bytes()) for path in SOURCES if path.parts[0] == "kinemask")
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_one_folder_imports_comfyui():
    assert {path.parent.as_posix() for path in SOURCES if HOST & {name[0] for name in imports(path)}} == {"nodes/host"}


def test_nothing_that_a_node_can_reach_needs_the_train_extra():
    for path in SOURCES:
        if path.parts[1].removesuffix(".py") not in {"research", "cli"}:
            assert "research" not in ours(path), path
            assert not {name[0] for name in imports(path)} & {"joblib", "pydantic", "tensorboard", "torchvision"}, path


def test_nothing_that_the_registry_bans_is_called():
    for path in SOURCES:
        calls = (node.func for node in ast.walk(ast.parse((ROOT / path).read_bytes())) if isinstance(node, ast.Call))
        assert not {"eval", "exec"} & {getattr(call, "id", "") for call in calls}, path


def test_manager_finds_a_version_and_the_hosts_requirements_are_ours_without_torch():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["version"] == kinemask.__version__
    _comment, option, *lines = (ROOT / "requirements.txt").read_text().splitlines()
    assert option == "--no-binary torch"
    assert lines == [line for line in project["dependencies"] if not line.startswith("torch>")]
    assert all(re.fullmatch(r"[\w-]+>=[\d.]+", line) for line in lines)


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))])
def test_every_link_in_the_docs_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text(encoding="utf-8")):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
