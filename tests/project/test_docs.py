"""The examples in the README, the docs and the notebooks run."""

import json
import re
import shutil
import tomllib

import api
import numpy as np
import pytest
import tifffile
import torch
from nuscenes_set import make_tables, write_nuscenes
from scenes import box, geotiff, outlines, polygon
from support import PROJECT, noise, python, rectangle, save, torchrun
from volumes import scans

import streamseg as ss
from streamseg._inspection.generated import write_shapes
from streamseg._pipe.methods import StepMethod
from streamseg.sources._nuscenes_splits import official_scenes

PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted((PROJECT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A folder with the `data` that the examples name."""
    folder = tmp_path_factory.mktemp("docs")
    write_shapes(folder / "data/shapes", count=24)
    for split in ("training", "validation"):
        for ours, theirs in (("images", "images"), ("labels", "annotations")):
            shutil.copytree(folder / "data/shapes" / ours, folder / "data/ADEChallengeData2016" / theirs / split)
    write_coco(folder / "data/shapes", folder / "data/coco")
    write_scenes(folder / "data/scenes")
    geotiff(folder / "data/town/images/north.tif", noise(200, 300, 4, high=4000, dtype=np.uint16), nodata=0)
    outlines(folder / "data/town/buildings.geojson", polygon(box(20, 30, 90, 80)))
    save(folder / "data/dota/images/a.png", noise(200, 300, 3))
    (folder / "data/dota/labelTxt").mkdir()
    (folder / "data/dota/labelTxt/a.txt").write_text("120 50 135 65 125 75 110 60 ship 0\n")
    scans(folder / "data/scans", shape=(40, 44, 5))
    write_changes(folder / "data/changes")
    for number in range(4):
        lanes = save(folder / f"data/roads/{number}.jpg", noise(90, 160, 3)).with_suffix(".json")
        lanes.write_text(json.dumps([[(20 + number, 89), (70, 40)], [(140, 89), (90, 40)]]))
    for kind, array in (("points", noise(500, 4, high=8, dtype=np.float32) - 4), ("labels", noise(500, high=3))):
        (folder / "data/clouds" / kind).mkdir(parents=True)
        np.save(folder / "data/clouds" / kind / "a.npy", array)
    write_rooms(folder / "data/scannet")
    write_nuscenes(
        folder / "data/nuscenes", make_tables(official_scenes("mini_train") + official_scenes("mini_val"), 2)
    )
    return folder


def write_rooms(folder):
    arrays = {"coord": noise(500, 3) / 900, "color": noise(500, 3), "normal": np.eye(3)[noise(500, high=3)]}
    for room in ("train/scene0000_00", "val/scene0011_00"):
        (folder / room).mkdir(parents=True)
        for name, array in (arrays | {"segment20": noise(500, high=20)}).items():
            np.save(folder / room / f"{name}.npy", array)


def write_changes(folder):
    for number in range(8):
        before, changed = noise(140, 150, 3, seed=number), noise(140, 150, high=2)
        save(folder / f"before/{number}.jpg", before)
        save(folder / f"after/{number}.jpg", before * (1 - changed[..., None]))
        save(folder / f"label/{number}.png", changed)


def write_coco(shapes, folder):
    shutil.copytree(shapes / "images", folder / "images")
    images = [{"id": number, "file_name": f"{number:04}.jpg"} for number in range(6)]
    objects = [rectangle(20, 30, 60, 50) | {"image_id": number, "category_id": 1} for number in range(6)]
    document = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "box"}]}
    (folder / "instances.json").write_text(json.dumps(document))


def write_scenes(folder):
    """Five 16-bit bands, of which one is brighter on 0.1% of the pixels. Half of the scenes have none of those."""
    folder.mkdir()
    rng, rows = np.random.default_rng(0), ["Survey;;", "image;mask;site"]
    for number in range(12):
        mask, (top, left) = np.zeros((240, 300), np.uint8), rng.integers(0, 200, 2)
        mask[top : top + 12, left : left + 12] = 255 * (number % 2)
        bands = rng.normal(20000, 2000, (240, 300, 5)) + mask[..., None] * np.array([0, 0, 0, 60, 0])
        tifffile.imwrite(folder / f"{number}.tif", bands.astype(np.uint16), photometric=1, planarconfig="contig")
        tifffile.imwrite(folder / f"{number}_mask.tif", mask)
        rows.append(f"{number}.tif;{number}_mask.tif;site {number // 2}")
    (folder / "scenes.csv").write_text("\n".join(rows), "utf-8-sig")


def run(page, **names):
    torch.manual_seed(0)  # the guides train to a score
    for code in examples(page):
        exec(compile(code.replace('device="cuda"', 'device="cpu"'), str(page), "exec"), names)
    return names


ON_RANKS = PROJECT / "docs/distributed.md"


@pytest.mark.parametrize(
    "page", [page for page in PAGES[1:] if examples(page) and page != ON_RANKS], ids=lambda page: page.name
)
def test_examples_run(page, workspace, monkeypatch):
    for peer in ("torchvision", "datasets"):
        if re.search(rf"^(import|from) {peer}\b", "".join(examples(page)), re.MULTILINE):
            pytest.importorskip(peer, reason="needs scripts/install-peers")
    monkeypatch.chdir(workspace)
    names = run(page)
    assert "ss" in names
    if page.name in ("segmentation.md", "existing-data.md"):
        assert names["miou"].compute() > 0.8


def test_the_guide_to_several_machines_runs_on_two_ranks(workspace):
    (workspace / "train.py").write_text("\n".join(["import torch; torch.manual_seed(0)", *examples(ON_RANKS)]))
    first, second = re.findall(r"mIoU (\d\.\d{3})", python(*torchrun(2), "train.py", cwd=workspace))
    assert float(first) == float(second) > 0.8
    assert torch.load(workspace / "checkpoint.pt")["loader"]["epoch"] == 5


@pytest.mark.parametrize("files", ["generated", "real"])
def test_the_opening_example(files, request, tmp_path, monkeypatch):
    if files == "real":
        folders = [request.getfixturevalue("data") / "camvid" / name for name in ("train", "trainannot")]
    else:
        folders = [request.getfixturevalue("workspace") / "data/shapes" / name for name in ("images", "labels")]
    (tmp_path / "data").mkdir()
    for name, folder in zip(("images", "labels"), folders, strict=True):
        (tmp_path / "data" / name).symlink_to(folder)
    monkeypatch.chdir(tmp_path)
    model, criterion = torch.nn.Conv2d(3, 12, 1), torch.nn.CrossEntropyLoss(ignore_index=255)
    names = run(PAGES[0], epochs=1, model=model, criterion=criterion)
    assert names["loss"].isfinite()
    assert names["loader"].epoch == 1
    translated = names["files"].apply(ss.interop.from_albumentations(names["recipe"], native=True))
    assert "from_albumentations" not in repr(translated)  # the README says that all of it becomes our steps


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    linked = {PROJECT / name for name in re.findall(r"\]\(([^)#]+)", PAGES[0].read_text())}
    assert [page.name for page in PAGES[1:] if page not in linked and page.parent.name != "api"] == []


def test_the_manual_names_every_extra():
    extras = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    rows = re.findall(r"^\| (`.*?) \|", (PROJECT / "docs/installing.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(rows))) == extras.keys()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.parent.name == "migration"], ids=lambda page: page.name
)
def test_migration_tables_name_our_real_calls_and_arguments(page):
    ours = [(name.rpartition(".")[2], set(re.findall(r"\w+", form))) for name, form in api.frozen().items()]
    cells = re.findall(r"^\|.*\|(.*)\|$", page.read_text().partition("## Where we differ")[0], re.MULTILINE)
    calls = re.findall(r"(\w+)\(((?:[^()`]|\([^()]*\))*)\)", " | ".join(cells))
    assert len(calls) > 10
    for name, arguments in calls:
        assert any(name == own and set(re.findall(r"(\w+)=", arguments)) <= known for own, known in ours), name


def test_notebooks_run_and_draw(tmp_path):
    """In one kernel, since each start costs an import of torch."""
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    pytest.importorskip("torchvision")
    books = {path.name: nbformat.read(path, as_version=4).cells for path in (PROJECT / "notebooks").glob("*.ipynb")}
    joined = nbformat.v4.new_notebook()
    for name, cells in sorted(books.items()):
        assert sum(cell.source.startswith("source = ") for cell in cells) == 1, name
        code = ["%reset -f", *(cell.source for cell in cells if cell.cell_type == "code")]
        joined.cells += [nbformat.v4.new_code_cell(source, metadata={"book": name}) for source in code]
    nbclient.NotebookClient(joined, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    drawing = [cell for cell in joined.cells if any("image/png" in output.get("data", {}) for output in cell.outputs)]
    assert {cell.metadata.book for cell in drawing} == books.keys()
    # A picture that fails to draw is only printed, and does not fail its cell.
    assert [output for cell in joined.cells for output in cell.outputs if output.output_type == "error"] == []


def test_the_manual_shows_every_step(tmp_path):
    steps = {kind for kind, method in vars(ss.Pipe).items() if isinstance(method, StepMethod)}
    pages = "".join(
        (PROJECT / f"docs/{page}.md").read_text() for page in ("steps", "combining", "points", "selfsupervised")
    )
    named = set(re.findall(r"`(\w+)", pages))
    assert {
        step for step in steps - named if step.removeprefix("random_") not in named or "points" not in step
    } == set()
    python(PROJECT / "scripts/draw_steps.py", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["colours.webp", "geometry.webp"]
