import os
import stat
import subprocess
import sys

import pytest

from pusu.errors import PusuError
from pusu.io.atomic import replace_atomically

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and limits")


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    return path


def build_command(body, path):
    return [sys.executable, "-c", f"import sys\nfrom pusu.io.atomic import replace_atomically\n{body}", str(path)]


def test_the_old_file_is_unchanged_until_the_new_one_is_complete(existing_path):
    with replace_atomically(existing_path) as stream:
        stream.write(b"new")
        stream.flush()
        assert existing_path.read_bytes() == b"old"
    assert (existing_path.read_bytes(), list(existing_path.parent.iterdir())) == (b"new", [existing_path])


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, ValueError])
def test_an_exception_removes_the_temporary_file(existing_path, error):
    with pytest.raises(error), replace_atomically(existing_path) as stream:
        stream.write(b"half")
        raise error
    assert (existing_path.read_bytes(), list(existing_path.parent.iterdir())) == (b"old", [existing_path])


def test_a_kill_while_writing_leaves_the_old_file(existing_path):
    body = "with replace_atomically(sys.argv[1]) as f:\n f.write(b'half'); f.flush(); print(flush=True); input()"
    with subprocess.Popen(build_command(body, existing_path), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline()
        writer.kill()
        writer.wait()
    assert existing_path.read_bytes() == b"old"


@posix
def test_a_full_disk_raises_and_preserves_the_old_file(existing_path):
    body = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
        "with replace_atomically(sys.argv[1]) as f: f.write(bytes(500))"
    )
    assert (
        f"PusuError: cannot write {existing_path}"
        in subprocess.run(build_command(body, existing_path), capture_output=True, text=True).stderr
    )
    assert (existing_path.read_bytes(), list(existing_path.parent.iterdir())) == (b"old", [existing_path])


@pytest.mark.parametrize(("name", "message"), [("no/out", "there is no directory"), (".", "is a directory")])
def test_an_unwritable_path_is_reported(tmp_path, name, message):
    with pytest.raises(PusuError, match=message), replace_atomically(tmp_path / name):
        pass


def test_an_input_is_not_replaced_under_another_name(existing_path):
    alias = existing_path.with_name("alias")
    alias.hardlink_to(existing_path)
    with pytest.raises(PusuError, match="is an input"), replace_atomically(alias, inputs=[existing_path]):
        pass


def test_the_file_on_standard_input_is_an_input(existing_path):
    with existing_path.open("rb") as stdin:
        process = subprocess.run(
            build_command("with replace_atomically(sys.argv[1]): pass", existing_path), stdin=stdin, capture_output=True
        )
    assert (b"is an input" in process.stderr, existing_path.read_bytes()) == (True, b"old")


@posix
def test_links_and_permissions_are_kept(existing_path):
    existing_path.chmod(0o660)
    link = existing_path.with_name("link")
    link.symlink_to(existing_path)
    with replace_atomically(link) as stream:
        stream.write(b"new")
    assert (link.is_symlink(), existing_path.read_bytes(), stat.S_IMODE(existing_path.stat().st_mode)) == (
        True,
        b"new",
        0o660,
    )


@posix
def test_dev_stdout_is_written_not_replaced(existing_path):
    command = build_command("with replace_atomically(sys.argv[1]) as f: f.write(b'new')", "/dev/stdout")
    assert subprocess.check_output(command) == b"new"
    with existing_path.open("ab") as appended:
        subprocess.run(command, stdout=appended, check=True)
    assert existing_path.read_bytes() == b"oldnew"
