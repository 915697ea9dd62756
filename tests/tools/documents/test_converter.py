import io
import os
import random
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests import samples
from tests.tools.documents.helpers import BytesConverter
from tools.base.errors import ToolError
from tools.documents.converter import TooSlowError, document_text
from tools.documents.kinds import kind_of

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def fresh():
    with closing(BytesConverter()) as converter:
        yield converter


def endless_pdf():
    """Each of nine forms draws the next one forty times."""
    draws = "/X Do " * 40
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Count 1/Kids[3 0 R]>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]/Resources<</XObject<</X 5 0 R>>>>/Contents 4 0 R>>",
        samples.pdf_stream(draws),
    ]
    for number in range(6, 15):
        form = f"/Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</X {number} 0 R>>>>"
        objects.append(samples.pdf_stream("q Q " * 2000 + draws, form))
    return samples.pdf_of(objects)


def workers(converter):
    return [worker._process for worker in (*converter._pool._idle, *converter._pool._busy)]


def says(converter, word):
    return word in converter.text(samples.pdf(word), "a.pdf", "pdf").text


def wait_until(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_server_loads_no_parser():
    code = "import sys, tools.documents.converter; print({'PIL', 'anydoc', 'pypdfium2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_worker_starts_late_and_is_kept(fresh):
    assert not workers(fresh)
    assert says(fresh, "one")
    first = workers(fresh)
    assert says(fresh, "two")
    assert workers(fresh) == first


def test_a_dead_worker_is_replaced(fresh):
    assert says(fresh, "one")
    [worker] = workers(fresh)
    worker.kill()
    worker.wait()
    assert says(fresh, "two")


def test_a_crash_in_mid_conversion_is_a_sentence(fresh):
    with ThreadPoolExecutor() as threads:
        call = threads.submit(fresh.text, endless_pdf(), "a.pdf", "pdf")
        wait_until(lambda: workers(fresh))
        workers(fresh)[0].kill()
        with pytest.raises(ToolError, match="crashed"):
            call.result()
    assert says(fresh, "after")


def test_a_hang_ends_at_the_deadline(fresh):
    with pytest.raises(TooSlowError, match=r"a\.pdf: converting it took over 0\.7 s"):
        fresh.text(endless_pdf(), "a.pdf", "pdf", seconds=0.7)
    assert not workers(fresh)
    assert says(fresh, "after")


def test_a_hang_holds_up_no_other_file_and_ends_on_close(fresh):
    with ThreadPoolExecutor() as threads:
        call = threads.submit(fresh.text, endless_pdf(), "a.pdf", "pdf")
        wait_until(lambda: workers(fresh))
        assert says(fresh, "meanwhile")
        running = workers(fresh)
        fresh.close()
        assert isinstance(call.exception(timeout=10), ToolError)
    assert [worker.poll() is None for worker in running] == [False, False]


def test_a_timeout_is_not_remembered(fresh):
    with pytest.raises(TooSlowError):
        fresh.text(samples.pdf("one"), "a.pdf", "pdf", seconds=0)
    assert says(fresh, "one")


def test_an_idle_worker_ends():
    with closing(BytesConverter(idle_seconds=0.5)) as converter:
        assert says(converter, "one")
        [worker] = workers(converter)
        wait_until(lambda: worker.returncode is not None)
        assert says(converter, "two")


def test_the_cache_keeps_the_latest_used():
    with closing(BytesConverter(cache_bytes=2500)) as converter:
        assert all(says(converter, word) for word in ("one", "two", "one", "three"))
        converter.close()
        assert says(converter, "one")
        assert says(converter, "three")
        with pytest.raises(ToolError, match="shutting down"):
            says(converter, "two")


def test_a_remembered_failure_bears_the_name_asked_for(converter):
    for name in ("first", "second"):
        with pytest.raises(ToolError, match=f"Cannot read {name}:"):
            converter.text(b"%PDF-1.4\n", name, "pdf")


def test_one_file_asked_for_at_once_takes_one_worker(fresh):
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda _: says(fresh, "same"), range(8)))
    assert len(workers(fresh)) == 1


def test_many_threads_each_get_their_own_text(fresh):
    with ThreadPoolExecutor(16) as threads:
        assert all(threads.map(lambda number: says(fresh, f"<{number}>"), range(200)))
    assert len(workers(fresh)) <= 4


@on_linux
def test_a_worker_has_no_secrets_and_capped_memory(fresh, monkeypatch):
    monkeypatch.setenv("FIRECRAWL_API_KEY", "canary")
    assert says(fresh, "one")
    process = Path(f"/proc/{workers(fresh)[0].pid}")
    assert b"canary" not in (process / "environ").read_bytes()
    assert [os.readlink(process / "fd" / number) for number in "012"] == [os.devnull] * 3
    assert "Max data size 2147483648" in " ".join((process / "limits").read_text().split())


@on_linux
def test_a_busy_worker_ends_when_the_server_is_killed(tmp_path):
    (tmp_path / "endless.pdf").write_bytes(endless_pdf())
    (tmp_path / "plain.pdf").write_bytes(samples.pdf("a"))
    code = (
        f"import sys; sys.path.append({str(Path(samples.__file__).parents[1])!r})\n"
        "import pathlib, tests.tools.documents.helpers as h; converter = h.BytesConverter()\n"
        "for name in 'plain.pdf', 'endless.pdf':\n"
        "    converter.text(pathlib.Path(name).read_bytes(), name, 'pdf', 100)\n"
        "    print(*(worker._process.pid for worker in converter._pool._idle), flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE) as server:
        status = Path(f"/proc/{int(server.stdout.readline())}/status")
        time.sleep(0.2)
        assert "R (running)" in status.read_text()
        server.send_signal(signal.SIGKILL)

    def has_ended():
        try:
            return "zombie" in status.read_text()
        except OSError:
            return True

    # Well before the memory cap could end it.
    time.sleep(1)
    assert has_ended()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has job objects instead")
def test_the_memory_watch_used_on_macos_ends_a_process():
    code = (
        "import resource, sys, threading, time, tools.documents.worker.memory as m\n"
        "used = resource.getrusage(0).ru_maxrss * (1 if sys.platform == 'darwin' else 1024)\n"
        "threading.Thread(target=m.exit_past, args=(used + 2**24,), daemon=True).start()\n"
        "time.sleep(0.1); print('alive', flush=True); held = b'x' * (used + 2**25); time.sleep(10)"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (1, "alive\n", "")


@pytest.mark.parametrize("mebibytes", [200, 600])
def test_a_zip_bomb(converter, mebibytes):
    data = io.BytesIO()
    with (
        zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("word/document.xml", "w") as part,
    ):
        part.writelines([b" " * 2**20] * mebibytes)
    with pytest.raises(ToolError, match="too large or too complex"):
        converter.text(data.getvalue(), "a.docx", "office")


def test_a_huge_sparse_sheet(converter):
    rows = '<row r="1"><c r="A1"><v>1</v></c></row><row r="1048576"><c r="XFD1048576"><v>2</v></c></row>'
    text = converter.text(samples.xlsx({"A": rows}), "a.xlsx", "office").text
    assert text == "## A\n\n| Row | A | XFD |\n| 1 | 1 |  |\n| 1048576 |  | 2 |\n"


def test_endless_text_is_cut_and_said_so(converter):
    text, notice = converter.text(samples.docx(*["word " * 200] * 25_000), "a.docx", "office")
    assert len(text) == 24_000_000
    assert "first 24,000,000 characters" in notice


@pytest.mark.parametrize(
    "original",
    [samples.pdf("a"), samples.docx("a"), samples.xlsx({"A": [[1]]}), samples.pptx("a"), samples.image()],
    ids=["pdf", "docx", "xlsx", "pptx", "png"],
)
def test_any_damage_gives_a_result_or_a_sentence(converter, original):
    chance, kind, sentences = random.Random(1), kind_of("a", original), []
    for _ in range(100):
        data = bytearray(original)
        for _ in range(chance.randint(1, 12)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            assert any(converter.image(bytes(data), "a") if kind == "image" else converter.text(bytes(data), "a", kind))
        except ToolError as error:
            sentences.append(str(error))
    assert sentences
    assert all(sentence.startswith("Cannot read a: it is ") for sentence in sentences)


def test_the_text_of_a_version_of_a_document(converter):
    assert document_text(converter, "a.docx", samples.docx("Net 30")) == "Net 30\n"
    assert document_text(converter, "a.docx", samples.docx("Net 30")[:200]) is None
    assert document_text(converter, "a.txt", b"Net 30") is None
