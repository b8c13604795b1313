"""A command replaces or removes only what it wrote, whatever people do between two commands."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.common.errors import UserError
from pipeline.common.outputs import claim_file, claim_folder

NAMES = st.sampled_from(["a", "b", "sub/c", "sub/d"])
COMMANDS = st.tuples(st.sampled_from(["command", "failing command"]), st.sets(NAMES), st.sets(NAMES))
PEOPLE = st.tuples(st.sampled_from(["write", "edit unseen", "touch", "delete", "link"]), NAMES)


def contents(folder):
    files = (file for file in folder.rglob("[!.]*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def meddle(action, file, content, elsewhere):
    file.parent.mkdir(exist_ok=True)
    if action in ("delete", "link"):
        file.unlink(missing_ok=True)
        if action == "link":
            elsewhere.write_bytes(content)
            file.symlink_to(elsewhere)
    elif action == "write":
        file.write_bytes(content)
    elif file.exists():
        before = file.stat()
        if action == "edit unseen":  # with the same size and time
            file.write_bytes(content)
        os.utime(file, ns=(0, before.st_mtime_ns if action == "edit unseen" else 1))


@given(st.lists(st.one_of(COMMANDS, PEOPLE), max_size=12))
def test_a_command_does_all_of_its_work_on_its_own_files_or_changes_nothing(steps):
    with TemporaryDirectory() as scratch:
        out, ours = Path(scratch, "out"), {"first": b"ours"}
        with claim_folder(out) as folder:
            folder.write("first", b"ours")
        for number, (action, *names) in enumerate(steps):
            content, before = b"%4d" % number, contents(out)
            if "command" not in action:
                meddle(action, out / names[0], content, Path(scratch, f"linked-{number}"))
                continue
            (written, removed), expected = names, before
            is_free = all(name not in before or before[name] == ours.get(name) for name in written | removed)
            with suppress(UserError, KeyboardInterrupt), claim_folder(out) as folder:
                drafts = [folder.draft(name, content) for name in sorted(written)]
                if action == "failing command":
                    raise KeyboardInterrupt
                folder.commit(drafts, removed)
            if is_free and action == "command":
                ours |= (new := dict.fromkeys(written, content))
                expected = {name: data for name, data in before.items() if name not in removed} | new
            assert contents(out) == expected
            assert not list(out.rglob("*.draft"))


def test_an_output_may_not_be_or_hold_an_input_by_any_path():
    Path("run").mkdir()
    Path("run/model").write_text("weights")
    Path("alias").symlink_to("run")
    for claim, output in ((claim_file, "alias/model"), (claim_folder, "alias"), (claim_folder, ".")):
        with pytest.raises(UserError, match="the input"), claim(Path(output), [Path("run/model")]):
            pass
    assert list(Path("run").iterdir()) == [Path("run/model")]


def test_a_file_that_appears_during_the_work_is_kept_and_two_commands_take_turns():
    with claim_file(Path("scores.json")) as write:
        with pytest.raises(UserError, match="Another command"), claim_file(Path("scores.json")):
            pass
        Path("scores.json").write_text("theirs")
        with pytest.raises(UserError, match="in the way"):
            write(b"ours")
    assert Path("scores.json").read_text() == "theirs"


def test_a_record_that_names_files_outside_its_folder_gives_no_right_to_them():
    with claim_folder(Path("out")) as folder:
        folder.write("mine", b"same")
    Path("theirs").write_bytes(b"same")
    record = Path("out/.flowshards")
    record.write_text(record.read_text().replace("mine", "../theirs"))
    with pytest.raises(UserError, match="in the way"), claim_folder(Path("out")) as folder:
        folder.commit([], folder.names)
    assert Path("theirs").exists()
