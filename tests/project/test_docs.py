"""The manual's examples run as they are written, its reference pages are complete, and its links lead somewhere.

The blocks of a page run in order, in one folder and one Python process. docs/contributing.md describes their marks.
"""

import inspect
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from program import PROGRAM, ROOT, kernwright, needs_plain_build

import kernwright as kw

pytestmark = needs_plain_build
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
FENCE = re.compile(r"^(?:<!-- (.*?) -->\n)?```(\w*)\n((?s:.*?))^```\n", re.MULTILINE)
END_OF_BLOCK = "-- the end of a block --"


@dataclass
class Block:
    mark: str
    language: str
    code: str

    @property
    def is_skipped(self):
        return re.fullmatch(r"not run: .+", self.mark) is not None

    def as_python(self):
        """The statements that run this block, or None if it is not one for this test."""
        if self.is_skipped:
            return None
        if self.mark.startswith("file: "):
            return f"write({self.mark.removeprefix('file: ')!r}, {self.code!r})\n"
        return {
            "python": self.code,
            "sh": f"shell({self.code!r})\n",
            "ir": f"write('example.kw', {self.code!r})\nshell('kernwright compile example.kw --emit ir')\n",
        }.get(self.language)


PRELUDE = """
def write(path, text):
    import pathlib
    pathlib.Path(path).parent.mkdir(exist_ok=True)
    pathlib.Path(path).write_text(text)

def shell(script):
    import subprocess
    subprocess.run(["bash", "-euc", script], check=True)
"""


def blocks(page):
    return [Block(*found) for found in FENCE.findall(page.read_text())]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_block_is_run_or_says_why_not(page):
    assert "```" not in FENCE.sub("", page.read_text()), "a block is indented, or not closed"
    built_by_cmake = ["cpp"] if page.parent == DOCS else []
    for block in blocks(page):
        assert block.as_python() or block.is_skipped or block.language in ("output", "text", *built_by_cmake), block


def pattern_of(output):
    """`...` stands for any text, and line numbers depend on how the blocks are put together."""
    parts = re.split(r"\.\.\.|\w+\.py:\d+|(?<=line )\d+", output.strip())
    return re.compile(".*".join(map(re.escape, parts)), re.DOTALL)


@pytest.mark.parametrize("page", [x for x in PAGES if any(block.as_python() for block in blocks(x))], ids=name_of)
def test_examples(page):
    steps, expected = [], {}
    for block in blocks(page):
        if step := block.as_python():
            steps.append(f"{step}print({END_OF_BLOCK!r})\n")
        elif block.language == "output":
            expected[len(steps) - 1] = block.code
    script = PRELUDE + "".join(steps)
    for package in "torch", "transformers", "triton":
        if re.search(rf"(import|from) {package}", script):
            pytest.importorskip(package)
    Path("example.py").write_text(script)
    environment = os.environ | {"PATH": f"{Path(PROGRAM).parent}:{os.environ['PATH']}"}
    run = subprocess.run([sys.executable, "-u", "example.py"], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    printed = run.stdout.split(END_OF_BLOCK)
    for step, output in expected.items():
        assert pattern_of(output).search(printed[step]), printed[step]


def prose(page):
    return FENCE.sub("", page.read_text())


def code_spans(text):
    return re.findall("`([^`]+)`", text)


def names_in_code(text):
    return set(re.findall(r"\w+", " ".join(code_spans(text))))


def test_the_python_reference_names_everything():
    page = prose(DOCS / "python-api.md")
    public = {name for name in dir(kw) if name[0] != "_"} - {"torch", "triton"}  # which are there once imported
    assert set(re.findall(r"`kw\.(\w+)", page)) == public
    classes = [each for name in public if inspect.isclass(each := getattr(kw, name))]
    members = {name for each in classes if not issubclass(each, Exception) for name in dir(each) if name[0] != "_"}
    assert members - names_in_code(page) == {"of"}  # Tile.of is the tracer's constructor


def test_the_python_reference_has_the_real_parameters():
    calls = re.findall(r"`(?:kw\.|([A-Z]\w+)\.)(\w+)\(([^`]*)\)`", prose(DOCS / "python-api.md"))
    assert len(calls) > 50
    for owner, name, parameters in calls:
        function = getattr(getattr(kw, owner) if owner else kw, name)
        if function.__module__ != "kernwright._core":  # what is native has no signature
            real = list(inspect.signature(function).parameters)[bool(owner) :]  # a method's first is its object
            assert re.findall(r"(?:^|, )\**(\w+)", parameters) == real, name


def public_names(header):
    """Of the types, functions, constants, enumerators and fields that a header declares."""
    text = re.sub(r"//.*|^#.*", "", header.read_text(), flags=re.MULTILINE)
    text = re.sub(r",\n +", ", ", text)  # a declaration to a line
    text = re.sub(r"^namespace lang \{.*?^}", "", text, flags=re.MULTILINE | re.DOTALL)  # the tracer's own
    text = re.sub(r"^ private:\n.*?^};", "};", text, flags=re.MULTILINE | re.DOTALL)
    text = re.sub(r"^  struct (End \{|Iterator \{.*?^  )\};", "", text, flags=re.MULTILINE | re.DOTALL)  # for a `for`
    names = re.findall(r"(?:class|struct) (\w+) [:{]|using (\w+) =", text)
    names += re.findall(
        r"^ *(?!return|using|class|struct|namespace)\w[\w:<>,&* ]* (\w+)(?:\(| =|\{|;)", text, re.MULTILINE
    )
    names += [
        re.findall(r"(\w+)(?: = \w+)?", body) for body in re.findall(r"enum class[^{]*\{(.*?)\}", text, re.DOTALL)
    ]
    return {name for found in names for name in ([found] if isinstance(found, str) else found)} - {"", "operator"}


def test_the_cpp_reference_names_everything():
    page = prose(DOCS / "cpp-api.md")
    sections = re.split("^## ", page, flags=re.MULTILINE)
    operators = names_in_code(prose(DOCS / "reference.md")) | set(kw.ops.__all__)
    headers = [*(ROOT / "include/kernwright").glob("*.h"), ROOT / "compat/pypto/include/kernwright/pypto.h"]
    assert {"Builder", "top_k", "clipped", "Dims", "values"} <= public_names(ROOT / "include/kernwright/language.h")
    missing = {}
    for header in headers:
        section = "".join(each for each in sections if header.name in each.split("\n")[0].split())
        names = public_names(header) - names_in_code(section)
        if header.name == "ops.h":
            names = {name for name in names - operators if not name.endswith("Attributes")}
        if names or header.name not in page:
            missing[header.name] = names
    assert not missing
    layers = re.findall(r"add_layer\((\w+)", (ROOT / "src/CMakeLists.txt").read_text())
    assert set(re.findall(r"kernwright::(\w+)", page)) == {*layers, "ops", "kernwright", "pypto"} - {"operators"}


def subcommands(*path):
    """Each command that has no subcommands, with its help."""
    text = kernwright(*path, "--help")
    names = re.findall(r"^  ([a-z]+) ", text.lower().partition("subcommands:")[2], re.MULTILINE)
    return [found for name in names for found in subcommands(*path, name)] or [(" ".join(path), text)]


def test_the_command_reference_matches_the_help():
    page = DOCS / "commands.md"
    synopses = dict(re.findall(r"^### ([a-z ]+)\n\n```text\n(.*?)```", page.read_text(), re.MULTILINE | re.DOTALL))
    helps = dict(subcommands())
    assert set(synopses) == set(helps)
    for name, text in helps.items():
        flags = set(re.findall(r"^ {2,10}(--[\w-]+)", text, re.MULTILINE))
        assert set(re.findall(r"--[\w-]+", synopses[name])) == flags, name
        assert [flag for flag in flags if f"`{flag}" not in prose(page)] == [], "these flags are not explained"
        for flag, choices in re.findall(r"(--[\w-]+) TEXT:\{(.*?)\}", text):
            assert set(re.search(rf"{flag} ([\w|]+)", synopses[name])[1].split("|")) == set(choices.split(",")), name


def test_the_environment_page_lists_every_variable():
    folders = ("src", "compat/pypto/src", "python/native", "python/kernwright")
    sources = [
        x.read_text() for folder in folders for x in (ROOT / folder).rglob("*") if x.suffix in (".h", ".cpp", ".py")
    ]
    read = {name for text in sources for name in re.findall(r'"(KERNWRIGHT_\w+)"', text)}
    read |= {name for text in sources if "getenv" in text for name in re.findall(r'"([A-Z]+_[A-Z_]+|HOME)"', text)}
    table = prose(DOCS / "environment.md").split("## Building and testing")[0]
    listed = set(code_spans(" ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))))
    assert listed == read | {"OMP_NUM_THREADS", "LD_LIBRARY_PATH"}  # OpenMP and the loader read these


def test_the_install_page_lists_every_option_and_package():
    page = (DOCS / "install.md").read_text()
    options = re.findall(r"^(?:option|set)\((KERNWRIGHT_\w+)", (ROOT / "CMakeLists.txt").read_text(), re.MULTILINE)
    assert set(re.findall(r"^\| `(KERNWRIGHT_\w+)`", page, re.MULTILINE)) == set(options)
    script = (ROOT / "scripts/common.sh").read_text()
    packages = re.search(r'need (g\+\+.*?)"', script)[1] + re.search(r"libraries=\((.*?)\)", script, re.DOTALL)[1]
    assert set(packages.split()) <= set(page.split())


def anchors(page):
    headings = re.findall("^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)# ]*)#?([^) ]*)\)", prose(page)):
        yield page.parent / file if file else page, anchor


def test_links():
    broken = [
        f"{name_of(page)}: {target.name}#{anchor}"
        for page in [*PAGES, ROOT / "CHANGELOG.md"]
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.glob("*.md")) - {target for target, _ in links(index)} == {index}
