import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from program import kernwright
from tables import TIME, import_path, matmul_rows, write_table

NAME = "<script>document.title='run'</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data + " "


@pytest.fixture
def report():
    rows = matmul_rows()
    import_path(write_table("MatMulV2.csv", rows), "--software-version", "old", device=NAME)
    for place, factor in [(7, 1.5), (8, 1.05), (9, 0.5)]:
        rows[place][TIME] = str(factor * float(rows[place][TIME]))
    rows = [row | {"Quant Type": "none"} for row in rows]
    import_path(write_table("MatMulV2.csv", rows), "--software-version", "new", device=NAME)
    kernwright("report", "--db", "db", "--out", "report.html", "--chip", "Ascend910B3")
    return Path("report.html").absolute()


def test_a_browser_shows_the_charts_and_the_one_regression(report):
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--user-data-dir=profile",
    ]
    page = Page(subprocess.check_output([browser, *flags, "--dump-dom", report.as_uri()], text=True, timeout=120))
    tags = [tag for tag, _ in page.tags]
    # A roofline and the curves of each version, and the comparison.
    assert tags.count("svg") == 5
    assert "script" not in tags
    assert NAME in page.text
    assert "16-bit roof, 295 T/s" in page.text
    assert "192 of 192" in page.text
    assert "1,8192;2048,8192|1,2048" in page.text.split("The worst regressions")[1].split("Coverage")[0]
    assert "Regressions:  1 " in page.text


def test_the_page_loads_nothing(report):
    links = [
        value for _, attrs in Page(report.read_text()).tags for name, value in attrs.items() if name in ("src", "href")
    ]
    assert links
    assert all(link.startswith("#") for link in links)
    assert "there is no `other`" in kernwright(
        "report", "--db", "db", "--out", "x", "--compare", NAME, "other", status=2
    )
