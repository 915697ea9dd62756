import codecs
import gzip
import os

import pytest

from tests import samples
from tests.support import StdioServer, text_of
from tests.tools.workspace.walking.trees import hit_paths, names, plant, posix_only, size_of
from tools.base.limits import RESULT_BYTES
from tools.workspace.search import contents, matcher

pytestmark = pytest.mark.anyio

CHINESE = "这是一个用于测试的中文文件，里面有季度报告的内容。"
JAPANESE = "これは日本語のテストファイルです。四半期の報告書が入っています。"
FRENCH = "Le résumé de l'été coûte 5 € à la société, déjà payés."


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "*.py"}, ["setup.py", "src/App.PY", "src/lib/util.py"]),
        ({"pattern": "**/UTIL.p?"}, ["src/lib/util.py"]),
        ({"pattern": "./*.py"}, ["setup.py"]),
        ({"pattern": "src/*.py"}, ["src/App.PY"]),
        ({"pattern": "src/lib/"}, ["src/lib/util.py"]),
        ({"pattern": "*.tsx, *.md"}, ["cafe\u0301.md", "src/[id].tsx"]),
        ({"pattern": "lib"}, ["src/lib/"]),
        ({"pattern": "{setup,util}.[op]y"}, ["setup.py", "src/lib/util.py"]),
        ({"pattern": "lib/*.py", "path": "src"}, ["src/lib/util.py"]),
        ({"pattern": "src/lib/*.py", "path": "src"}, ["src/lib/util.py"]),
        ({"pattern": "*.py", "path": "setup.py"}, ["setup.py"]),
        ({"pattern": "[id].tsx"}, ["src/[id].tsx"]),
        ({"pattern": "caf\u00e9*"}, ["cafe\u0301.md"]),
        ({"pattern": "*.yml"}, []),
        ({"pattern": "*.yml", "include_hidden": True}, [".github/workflows/ci.yml", ".travis.yml"]),
        ({"pattern": "*.yml", "path": ".github"}, [".github/workflows/ci.yml"]),
        ({"pattern": ".github/**/*.yml"}, [".github/workflows/ci.yml"]),
        ({"pattern": ".travis.*"}, [".travis.yml"]),
    ],
)
async def test_globs(tools, ws, arguments, expected):
    plant(ws, ["setup.py", "src/App.PY", "src/lib/util.py", "src/[id].tsx", "cafe\u0301.md"])
    plant(ws, [".travis.yml", ".github/workflows/ci.yml"])
    assert names(await tools.search_files(**arguments)) == expected


async def test_pattern_may_be_absolute(tools, ws):
    plant(ws, {"src/a.py": "abc"})
    assert (await tools.search_files(pattern=f"{ws.resolve().as_posix()}/src/*.py")).text == "src/a.py 3 B"


async def test_lines_come_as_path_line_text(tools, ws):
    plant(ws, {"b.py": "one\n\tdef go():\ndef stop():", "A.py": "def a():\n", "sub/c.py": "\n\ndef c():\n", "e.py": ""})
    plant(ws, {"notes.md": "def not_python():\n"})
    result = await tools.search_files(text=r"def \w+\(", pattern="*.py")
    assert result.text == "A.py:1:def a():\nb.py:2:\tdef go():\nb.py:3:def stop():\nsub/c.py:3:def c():"
    assert result.notice == ""
    assert (await tools.search_files(text="^$")).text == "sub/c.py:1:\nsub/c.py:2:"
    assert (await tools.search_files(text="stop", path="b.py")).text == "b.py:3:def stop():"
    assert (await tools.search_files(text=r"(?<=def )c")).text == "sub/c.py:3:def c():"


@pytest.mark.parametrize("text", ["call_tool(", "a) or (b", "*args", "${HOME}", "items[", "C:\\"])
async def test_bad_regex_is_searched_as_plain_text(tools, ws, text):
    plant(ws, {"a.py": f"a or b\nsee {text} here\n"})
    result = await tools.search_files(text=text)
    assert result.text == f"a.py:2:see {text} here"
    assert "plain text" in result.notice


@pytest.mark.parametrize("text", ["--version", "-e", "=x", "[)]", r"\)"])
async def test_text_is_never_an_option(tools, ws, text):
    plant(ws, {"a.txt": "x\nrun --version -e =x)\n"})
    result = await tools.search_files(text=text)
    assert (result.text, result.notice) == ("a.txt:2:run --version -e =x)", "")


async def test_no_file_is_told_apart_from_no_line(tools, ws):
    plant(ws, {"a.py": "f(x)\n", ".hidden.rs": ""})
    for arguments in ({}, {"text": "f"}):
        result = await tools.search_files(pattern="*.rs", **arguments)
        assert (result.failed, result.text) == (False, "")
        assert result.notice == "No file matches the pattern. Left out: 1 hidden (.hidden.rs; set include_hidden)."
    notice = (await tools.search_files(pattern="*.py", text="f(x)")).notice
    assert notice.startswith("1 file matched, but no line did. The text is a regex")
    assert "(?i)" in (await tools.search_files(text="F")).notice
    assert hit_paths(await tools.search_files(text="(?i)F")) == ["a.py"]


@pytest.mark.parametrize(
    ("line", "codec", "bom"),
    [
        (CHINESE, "utf-8", b""),
        (CHINESE, "utf-8", codecs.BOM_UTF8),
        (CHINESE, "utf-16-le", codecs.BOM_UTF16_LE),
        (CHINESE, "utf-16-be", codecs.BOM_UTF16_BE),
        (CHINESE, "utf-32-le", codecs.BOM_UTF32_LE),
        (CHINESE, "gbk", b""),
        (JAPANESE, "cp932", b""),
        (FRENCH, "cp1252", b""),
        ("Plain text", "ascii", b""),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_text_is_found_as_people_save_it(tools, ws, line, codec, bom, end):
    plant(ws, {"a.txt": bom + end.join([line, "between", line, ""]).encode(codec)})
    assert (await tools.search_files(text=f"^{line}$")).text == f"a.txt:1:{line}\na.txt:3:{line}"


@pytest.mark.parametrize("codec", ["utf-8", "utf-16", "gbk"])
async def test_line_numbers_hold_across_chunks_and_batches(tools, ws, monkeypatch, codec):
    monkeypatch.setattr(matcher, "BATCH_BYTES", 300_000)
    plant(ws, {"big.log": ("first\r\n" + "plain filler\r\n" * 70_000 + f"{CHINESE}\r\n" * 2).encode(codec)})
    result = await tools.search_files(text="^first$|内容。$")
    assert result.text == f"big.log:1:first\nbig.log:70002:{CHINESE}\nbig.log:70003:{CHINESE}"


async def test_text_is_found_in_legacy_encodings_and_documents(tools, ws):
    documents = {
        "a.pdf": samples.pdf("cover", "季度报告"),
        "b.docx": samples.docx("title", "季度报告"),
        "c.xlsx": samples.xlsx({"Sheet": [["name"], ["季度报告"]]}),
        "d.pptx": samples.pptx("季度报告"),
    }
    plant(ws, {**documents, "gbk.txt": CHINESE.encode("gbk"), "locked.pdf": samples.pdf("x", encrypted=True)})
    result = await tools.search_files(text="季度报告")
    assert hit_paths(result) == ["gbk.txt", *documents]
    assert result.notice.startswith("Left out: 1 unreadable (locked.pdf). The encoding of 1 file was guessed")
    for hit in result.text.splitlines():
        path, line, text = hit.split(":", 2)
        assert (await tools.read_file(path=path, offset=line, limit=1)).text.rstrip("\n") == text


async def test_accents_match_however_they_are_stored(tools, ws):
    plant(ws, {"a.txt": "caf\u00e9\ncafe\u0301\ncafe\n"})
    for text in ("caf\u00e9", "cafe\u0301"):
        assert (await tools.search_files(text=text)).text == "a.txt:1:caf\u00e9\na.txt:2:cafe\u0301"
    assert (await tools.search_files(text="caf[\u00e9]")).text == "a.txt:1:caf\u00e9"


async def test_binary_files_are_left_out(tools, ws):
    plant(ws, {"a.bin": b"needle\0\1\2", "b.png": samples.image() + b"needle"})
    result = await tools.search_files(text="needle")
    assert result.text == ""
    assert "2 binary (a.bin, b.png)" in result.notice


async def test_bytecode_is_not_taken_for_utf16(tools, ws):
    bytecode = b"\x03\xf3\r\n" + bytes(13) + b"".join(b"d%c\0Z%c\0e\x01\0" % (n, n) for n in range(60))
    plant(ws, {"a.pyc": bytecode, "padded.log": "needle\n\0\0\0\0\0".encode("utf-16")})
    result = await tools.search_files(text="needle")
    assert result.text == "padded.log:1:needle"
    assert result.notice == "Left out: 1 binary."
    assert "a.pyc is a binary file" in (await tools.read_file(path="a.pyc")).notice


async def test_a_line_cannot_pose_as_another_hit(tools, ws):
    plant(ws, {"a.log": "\x1b[31mfail\rother.txt:1:fake\u2028\n"})
    assert (await tools.search_files(text="fail")).text == "a.log:1:\\x1b[31mfail\\x0dother.txt:1:fake\\u2028"


async def test_long_line_shows_the_part_that_matches(tools, ws, monkeypatch):
    monkeypatch.setattr(contents, "LINE_BYTES", 100_000)
    # The first `needle` lies across the end of a chunk.
    plant(ws, {"min.js": "é" * 131_071 + "needle" + "b" * 900_000 + "needle\nneedle\n"})
    long, short = (await tools.search_files(text="needle")).text.splitlines()
    assert long.startswith("min.js:1:…éé")
    assert long.endswith("b…")
    assert "éneedleb" in long
    assert short == "min.js:2:needle"


async def test_results_are_bounded(tools, ws):
    plant(ws, {f"f{number:03}.txt": f"hit {'x' * 100}\n" for number in range(120)})
    by_name = await tools.search_files(pattern="*.txt")
    assert (len(names(by_name)), by_name.notice) == (50, "70 more not shown. Narrow the search or raise max_results.")
    few = await tools.search_files(text="hit", max_results="3")
    assert hit_paths(few) == ["f000.txt", "f001.txt", "f002.txt"]
    assert few.notice.startswith("More lines match.")
    assert (await tools.search_files(text="hit", pattern="f00?.txt", max_results=10)).notice == ""
    many = await tools.search_files(text="hit", max_results=10**9)
    assert size_of(many) <= RESULT_BYTES
    assert many.notice == "More lines match. Narrow the search."


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "Give pattern"),
        ({"text": "a\nb"}, "line break"),
        ({"text": "a\0"}, "NUL"),
        ({"text": "\ud800"}, "surrogate"),
        ({"text": "a" * 10_001}, "limit of 10000"),
        ({"pattern": "a" * 1001}, "limit of 1000"),
        ({"pattern": "{1..999999999}"}, "limit of 100"),
        ({"pattern": "../*"}, "as path"),
        ({"pattern": "/elsewhere/*"}, "as path"),
        ({"pattern": "{" * 400 + "}" * 400}, "20 braces"),
        ({"pattern": "*", "max_results": 0}, "max_results"),
    ],
)
async def test_bad_input_names_its_cause(tools, arguments, cause):
    result = await tools.search_files(**arguments)
    assert result.failed
    assert cause in result.text


@posix_only
async def test_pipe_is_never_opened(tools, ws):
    os.mkfifo(ws / "pipe")
    for path in (".", "pipe"):
        assert "1 linked or special (pipe)" in (await tools.search_files(text="x", path=path)).notice


async def test_output_of_a_command_can_be_searched(tools):
    folder = tools.agent.shell.output_folder
    plant(folder, {"1.log": "ok\nFAILED test_a\n"})
    log = (folder / "1.log").as_posix()
    assert (await tools.search_files(text="FAILED", path=log)).text == f"{log}:2:FAILED test_a"


def test_search_works_from_anywhere_with_no_path_or_config(ws, tmp_path):
    plant(tmp_path, {"ws/a.txt": "needle\n", "rgrc": "--invert-match\n"})
    with StdioServer(ws, cwd=ws.anchor, env={"PATH": "", "RIPGREP_CONFIG_PATH": str(tmp_path / "rgrc")}) as server:
        assert text_of(server.call("search_files", text="needle")) == "a.txt:1:needle"


async def test_an_ignored_file_that_matches_is_named_before_ignored_folders(tools, ws):
    (ws / ".gitignore").write_text("cache*/\n*.log\n")
    for folder in ("cache1", "cache2", "cache3", "logs"):
        (ws / folder).mkdir()
    (ws / "logs" / "app.log").touch()
    assert "(logs/app.log, cache1/" in (await tools.search_files(pattern="*.log")).notice


async def test_context_is_as_grep_prints_it(tools, ws):
    plant(ws, {"a": "hit\r\n2\r\nhit\r\n4\r\n5\r\n6\r\nhit", "b": "1\nhit\n"})
    result = await tools.search_files(text="hit", context=1)
    assert result.text == "a:1:hit\na-2-2\na:3:hit\na-4-4\n--\na-6-6\na:7:hit\n--\nb-1-1\nb:2:hit"
    assert (await tools.search_files(text="hit", context=2, max_results=1)).text == "a:1:hit\na-2-2\na-3-hit"


async def test_context_reaches_across_chunks_and_never_crowds_out_the_hit(tools, ws):
    lines = [f"{number:0255}" for number in range(1, 3000)]
    plant(ws, {"a": "\n".join(lines)})
    for number in (1024, 1025):
        result = await tools.search_files(text=lines[number - 1], context=2)
        assert [line[7:] for line in result.text.splitlines()] == lines[number - 3 : number + 2]
    result = await tools.search_files(text=lines[999], context=10**6)
    assert f"a:1000:{lines[999]}" in result.text
    assert size_of(result) <= RESULT_BYTES


async def test_source_with_a_nul_is_text_and_what_was_not_searched_is_counted(tools, ws):
    source = "export function key(a, b) {\n  return `${a}\0${b}`;\n}\n"
    plant(ws, {"key.ts": source, "a.bin": b"key\0\1\2", ".hidden": "key"})
    result = await tools.search_files(text="key")
    assert (hit_paths(result), result.notice) == (["key.ts"], "Left out: 1 hidden, 1 binary.")
    assert (await tools.read_file(path="key.ts")).text == source
    assert not (await tools.edit_file(path="key.ts", old="key", new="id")).failed
    assert (ws / "key.ts").read_bytes() == source.replace("key", "id").encode()


async def test_a_wrong_guess_is_said_and_can_be_put_right(tools, ws):
    plant(ws, {"a.txt": "Grüße\n".encode() * 30 + b"caf\xe9\n", "b.txt": "Grüße\n", "c.csv": b"Tea,\xa312.50\r\n"})
    missed = await tools.search_files(text="Grüße")
    assert hit_paths(missed) == ["b.txt"]
    assert "encoding=NAME" in missed.notice
    assert set(hit_paths(await tools.search_files(text="Grüße", encoding="utf8"))) == {"a.txt", "b.txt"}
    assert hit_paths(await tools.search_files(text="£")) == ["c.csv"]
    assert hit_paths(await tools.search_files(text="Ł|^Grüße", encoding="cp1250")) == ["b.txt", "c.csv"]


async def test_an_archive_is_searched_only_when_it_is_asked_for(tools, ws):
    (ws / "old.log.gz").write_bytes(gzip.compress(b"needle\n"))
    result = await tools.search_files(text="needle")
    assert not result.text
    assert "1 archived (old.log.gz; give one as path" in result.notice
    for asking in ({"path": "old.log.gz"}, {"pattern": "*.GZ"}):
        assert (await tools.search_files(text="needle", **asking)).text == "old.log.gz:1:needle"
