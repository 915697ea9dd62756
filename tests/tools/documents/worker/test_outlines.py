import pytest

from tests import samples

pytestmark = pytest.mark.anyio

CASES = {
    "a.py": (
        '"""Doc\n"""\nTABLE = {\n    1: 2,\n}\n@cached\n'
        "class A(B):\n    async def f(\n        self, a,\n    ) -> int:\n"
        "        # Why.\n        def inner(): ...\n        return 'def no():'\n",
        "3-5 TABLE =\n6-13 class A(B)\n 8-13 async def f(self, a) -> int\n",
    ),
    "a.ts": (
        "export interface P {\n  a: 1\n}\nexport const f = (a: P) => {\n  g()\n}\n"
        "class A {\n  m() {}\n  n = () => 1\n}\n"
        "describe('A', () => {\n  it('works', () => {\n  })\n})\n",
        "1-3 interface P\n4-6 f = (a: P) =>\n7-10 class A\n 8-8 m()\n 9-9 n = () =>\n"
        "11-14 describe('A', () =>\n 12-13 it('works', () =>\n",
    ),
    "a.js": (
        "app.use = function use(fn) {\n};\nfunction g() {}\n",
        "1-2 app.use = function use(fn)\n3-3 function g()\n",
    ),
    "a.tsx": ("export default function App() {\n  return <a/>\n}\n", "1-3 function App()\n"),
    "a.go": ("package a\ntype T struct {\n}\nfunc (t T) F() int {\n}\n", "2-3 T struct\n4-5 func (t T) F() int\n"),
    "a.rs": ("struct S;\nimpl T for S {\n    pub fn f() {}\n}\n", "1-1 struct S;\n2-4 impl T for S\n 3-3 pub fn f()\n"),
    "A.java": ("class A {\n  @Override\n  public int f() {\n  }\n}\n", "1-5 class A\n 2-4 public int f()\n"),
    "a.c": (
        "typedef struct {\n  int a;\n} point;\nstruct s *p;\nstatic int\nf(struct s *a)\n{\n}\n",
        "1-3 typedef struct point\n5-8 static int f(struct s *a)\n",
    ),
    "a.cpp": ("namespace n {\nclass A {\n  void f() {}\n};\n}\n", "1-5 namespace n\n 2-4 class A\n  3-3 void f()\n"),
    "a.cs": ("class A {\n  [Fact]\n  void F() {}\n}\n", "1-4 class A\n 2-3 void F()\n"),
    "a.rb": ("module M\n  def f(a)\n    1\n  end\nend\n", "1-5 module M\n 2-4 def f(a)\n"),
    "a.php": ("<?php\nclass A {\n  function f() {}\n}\n", "2-4 class A\n 3-3 function f()\n"),
    "a.kt": ("class A {\n  fun f() {\n  }\n}\n", "1-4 class A\n 2-3 fun f()\n"),
    "a.swift": ("struct A {\n  func f() {\n  }\n}\n", "1-4 struct A\n 2-3 func f()\n"),
    "a.scala": ("object A {\n  def f() = {\n  }\n}\n", "1-4 object A\n 2-3 def f() =\n"),
    "a.sh": ("f() {\n  :\n}\n", "1-3 f()\n"),
    "a.lua": ("local function f(a)\n  return 1\nend\n", "1-3 local function f(a)\n"),
    "A.MD": (
        "---\ntitle: x\n---\n# One\n```sh\n# no\n```\n## Two\ntext\n\nThree\n=====\nend\n",
        "4-10 # One\n 8-10 ## Two\n11-13 Three\n",
    ),
}


async def test_each_language(tools, ws):
    for name, (source, _) in CASES.items():
        (ws / name).write_bytes(source.encode())
    outlines = {name: (await tools.read_file(path=name, outline=True)).text for name in CASES}
    assert outlines == {name: outline for name, (_, outline) in CASES.items()}


async def test_however_the_file_was_saved(tools, ws):
    source, outline = CASES["a.py"]
    for codec, line_end in (("utf-16", "\r\n"), ("utf-8-sig", "\r")):
        (ws / "a.py").write_bytes(source.replace("\n", line_end).encode(codec))
        assert (await tools.read_file(path="a.py", outline=True)).text == outline


async def test_a_cut_read_points_to_the_outline_whose_lines_read_a_definition(tools, ws):
    (ws / "a.py").write_text("".join(f"def f{number}():\n" + "    pass\n" * 29 for number in range(100)), newline="")
    assert "outline=true" in (await tools.read_file(path="a.py")).notice
    assert "outline" not in (await tools.read_file(path="a.py", limit=5)).notice
    assert (await tools.read_file(path="a.py", outline=True)).text.endswith("2971-3000 def f99()\n")
    assert (await tools.read_file(path="a.py", offset=2971, limit=1)).text == "def f99():\n"


async def test_documents(tools, ws):
    marked = samples.pdf("cover", "intro", "more", "end").replace(
        b"/Pages 2 0 R", b"/Pages 2 0 R/Outlines<</First<</Title(Intro)/Dest[7 0 R/Fit]>>>>"
    )
    expected = {
        "a.pdf": (samples.pdf("one\ntwo", "three"), "1-3 Page 1 of 2: one\n4-5 Page 2 of 2: three\n"),
        "b.pdf": (marked, "3-8 Intro\n"),
        "c.xlsx": (samples.xlsx({"A": [[1]], "B": [[2]]}), "1-5 ## A\n6-9 ## B\n"),
    }
    for name, (data, outline) in expected.items():
        (ws / name).write_bytes(data)
        assert (await tools.read_file(path=name, outline=True)).text == outline


async def test_no_outline_is_a_sentence(tools, ws):
    (ws / "a.py").write_text("x = 1" + " + 1" * 5000)
    (ws / "a.csv").write_text("1,2")
    assert "no definitions" in (await tools.read_file(path="a.py", outline=True)).notice
    assert "not of a kind that has an outline" in (await tools.read_file(path="a.csv", outline=True)).text
