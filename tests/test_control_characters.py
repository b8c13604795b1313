"""Control characters in names stay visible text, on one line."""

from pathlib import Path

from commands import evaluate, pipeline
from datasets_on_disk import edit_listing, write_videos
from pipeline.common.console import printable

NAME = "a\nb\tc\x1b[2Jd\u202ee\u2066f\u2028g"
SHOWN = r"a\nb\tc\x1b[2Jd\u202ee\u2066f\u2028g"


def test_the_card_and_inspect_show_them(mixed):
    origin = {"dataset": NAME, "credit": None, "terms": "Free\n  for\u202e all"}
    edit_listing(mixed, lambda listing: listing["parts"][0]["origin"].update(origin))
    pipeline("inspect", mixed).succeeded(SHOWN, r"Free for\u202e all")
    (mixed / "README.md").unlink()
    pipeline("copy", mixed, "again").succeeded()
    card = Path("again/README.md").read_text()
    assert "- Dataset: " + SHOWN.replace("\\", "\\\\").replace("[", "\\[") + "\n" in card
    assert card.replace("\n", "").isprintable()


def test_a_video_keeps_to_one_row_of_the_scores(tmp_path):
    masks = write_videos(tmp_path / "videos", {NAME: 4}) / "masks"
    text = evaluate("--predictions", masks, "--truth", masks).succeeded().text
    assert any(line.startswith(SHOWN) and "1.0000" in line for line in text.split("\n"))


def test_messages_keep_their_lines_and_every_script():
    text = "first\nمی\u200cروم 鳥 👩\u200d🔬"
    assert printable(text) == text
