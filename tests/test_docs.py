"""The manual's commands, examples and links are real."""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

from commands import SMALL_NETWORK, in_process, pipeline
from datasets_on_disk import box, save, sliding, write_stills, write_videos
from video_files import write_video
from vits import save_vit

CHECKOUT = Path(__file__).resolve().parents[1]
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_the_commands_use_options_that_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for module, rest in re.findall(
        r"(?:-m |    (?=flowshards))(pipeline|flowshards|trainer\.\w+) ([^`#\n]*)", text
    ):
        words = shlex.split(rest)
        command = [module] if module.startswith("trainer") else ["trainer.cli", words[0]]
        known = re.findall(r"--[\w-]+", in_process(*command, "--help").succeeded().text)
        assert {word for word in words if word.startswith("--")} <= set(known)


@each_page
def test_the_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_example_manifest_builds(tmp_path):
    manifest, *_ = re.findall(r"```toml\n(.*?)```", (CHECKOUT / "docs/datasets.md").read_text(), re.DOTALL)
    Path("birds.toml").write_text(manifest)
    write_videos(tmp_path, {"swift": 3, "swan": 2}, images="frames")
    Path("train.txt").write_text("swift\n")
    pipeline("build", "birds.toml", "--root", ".", "--flow-model", "dis").succeeded("3 frames", "1 video")


@pytest.mark.parametrize(("page", "last_line"), [("sharing.md", "384])"), ("format.md", "(96, 64) True")])
def test_the_examples_that_read_a_set_run(page, last_line, sets, capsys):
    shutil.copytree(sets / "mixed", "shards/mixed")
    (example,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL)
    exec(example, {})
    assert capsys.readouterr().out.strip().endswith(last_line)


@pytest.mark.slow
def test_the_walkthrough_runs_with_small_models(bucket, tmp_path):
    for name, photos in (
        ("photos", write_stills(tmp_path / "old", 6)),
        ("new-photos", write_stills(tmp_path / "new", 2, seed=9)),
    ):
        (photos / "images").rename(name)
    Path("old/masks").rename("masks")
    for number, name in enumerate(["videos/a", "videos/b", "videos/c", "new-videos/d"]):
        write_video(Path(f"{name}.mp4"), sliding(20 + number, 5))
        for frame in (0, 2, 4) if number < 3 else ():
            save(box(frame), Path(f"video-masks/{Path(name).name}/{frame:05d}.png"))
    save_vit("vit")
    small = {
        "build stills": ["--depth-from", "old/depth"],
        "build videos": ["--flow-model", "dis"],
        "fit": [*SMALL_NETWORK, "--vit", "vit", "--steps", 2],
        "--stills": ["--depth-from", "new/depth"],
    }
    text = (CHECKOUT / "docs/walkthrough.md").read_text().replace("s3://bucket", bucket)
    for command in re.findall(r"^    flowshards (.*)", text, re.MULTILINE):
        added = [word for sign, words in small.items() if sign in command for word in words]
        if command.startswith("fit"):  # the second team has only the URLs
            for folder in ("shards", "photos", "masks", "videos", "video-masks", "old"):
                shutil.rmtree(folder)
        if command.startswith("inspect s3:"):
            shutil.rmtree("runs")
        run = pipeline if command.startswith("build") else partial(in_process, "trainer.cli")
        run(*shlex.split(command), *added).succeeded()
    assert len(list(Path("results").rglob("cutouts/*.png"))) == 5 + 2
    assert Path("errors.html").stat().st_size and list(Path("results").rglob("cutout.webm"))
