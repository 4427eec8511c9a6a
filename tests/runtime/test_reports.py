import json
from html.parser import HTMLParser
from pathlib import Path

from markdown_it import MarkdownIt

from simyard.runtime.reports import Heading, Note, Picture, Report, Table, render_page

MARKUP = '<script>alert("x")</script> | [link](http://127.0.0.1/) **bold** `code` &amp;'


class TagCollector(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_text_is_escaped_in_html_and_markdown():
    blocks = [Note(text=MARKUP), Table.of(MARKUP, [{MARKUP: MARKUP}]), Picture(caption=MARKUP, content=b"\xff")]
    report = Report(title=MARKUP, blocks=blocks)
    for html in (render_page("title", [report]), MarkdownIt("commonmark").enable("table").render(report.to_markdown())):
        parsed = TagCollector(html)
        assert parsed.texts.count(MARKUP) == 6
        assert {"table", "img"} <= parsed.tags
        assert not {"script", "a", "code"} & parsed.tags


def test_saved_report_round_trips(tmp_path):
    report = Report(
        title="é", blocks=[Picture(caption="p", content=bytes(range(256))), Table.of_facts("t", {"a": 0.5})]
    )
    report.save(tmp_path)
    assert Report.model_validate_json((tmp_path / "report.json").read_bytes()) == report


def test_settings_are_collapsed_and_shown_last():
    report = Report(title="title")
    report.add_settings({"seed": 1})
    report.add(Note(text="conclusion"))
    html = render_page("title", [report])
    assert html.index("conclusion") < html.index("<details><summary>Settings") < html.index("seed")
    assert 'name="viewport"' in html
    assert report.to_markdown().index("conclusion") < report.to_markdown().index("seed")


def render_markdown(report):
    return TagCollector(MarkdownIt("commonmark").enable("table").render(report.to_markdown()))


def test_wide_table_is_split_and_each_part_repeats_the_first_column():
    record = {"name": "first"} | {f"column_{index:02}": 0.25 for index in range(12)}
    parsed = render_markdown(Report(title="title", blocks=[Table.of("wide", [record])]))
    assert (parsed.texts.count("first"), parsed.texts.count("0.25")) == (3, 12)


def test_table_with_a_very_long_word_is_literal_text():
    parsed = render_markdown(Report(title="title", blocks=[Table.of_facts("t", {"/a" * 50: f"x\n\n{MARKUP}"})]))
    assert parsed.tags == {"h1", "p", "strong", "pre", "code"}


def test_sections_have_headings_and_keep_their_settings():
    settings = Table.of_facts("settings", {"seed": 1}, collapsed=True)
    report = Report(title="title", blocks=[Heading(heading="a"), settings, Note(text="note"), Heading(heading="b")])
    assert Report.model_validate_json(report.model_dump_json()) == report
    for parsed in (render_markdown(report), TagCollector(render_page("title", [report]))):
        assert "h2" in parsed.tags
        assert [text for text in parsed.texts if text in {"a", "note", "seed", "b"}] == ["a", "note", "seed", "b"]


def test_rounding_error_is_shown_as_zero():
    assert Table.of("t", [{"a": 100 - 99.99999999999997, "b": -1e-15, "c": 1e-7}]).rows == [["0", "0", "1e-07"]]


def test_released_reports_load():
    paths = list(Path(__file__).parents[1].glob("store/release-*/**/report.json"))
    assert paths
    for path in paths:
        report = Report.model_validate_json(path.read_bytes())
        assert report.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_bytes())


def test_non_utf8_file_name_is_escaped(tmp_path):
    Report(title="caf\udce9", blocks=[Table.of_facts("files", {"path": "caf\udce9"})]).save(tmp_path)
    assert "caf\\udce9" in (tmp_path / "report.html").read_text()
