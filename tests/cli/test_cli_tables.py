"""Tables as people save them: each is read correctly, or refused with the remedy."""

import csv
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from test_cli import in_scratch_folder, invoke, refusal, result, run  # noqa: F401

from sketchla.tables import database

CLEAN = """\
price,area,change,city,note
1234.5,50.5,-1.5,Zürich,ok
2250.25,71.25,2.25,New York,"big, old"
1810.75,64.5,-0.75,Zürich,fine
990.5,38.75,0.5,Oslo,ok
3020.25,95.5,3.25,New York,new
1475.5,58.25,-2.5,Oslo,ok
2105.75,80.5,1.75,Zürich,ok
1660.25,49.5,0.25,New York,x
"""
HEADER, BODY = CLEAN.split("\n", 1)
FRAME = pd.read_csv(io.StringIO(CLEAN))
MODEL = "--target price --features area,change --categorical city"
REFERENCE = smf.ols("price ~ area + change + city", FRAME).fit().params.iloc[[0, 3, 4, 1, 2]]


def save(content, name="t.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def saved(**options):
    return FRAME.to_csv(index=False, **options)


def assert_clean_fit(command):
    fit = result(command)
    np.testing.assert_allclose(fit["coefficients"], REFERENCE, rtol=1e-10)
    assert (fit["rows_used"], fit["rank"]) == (8, 5)


SAME = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3).rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": saved(sep=";"),
    "tabs": saved(sep="\t"),
    "bars": saved(sep="|"),
    "aligned": FRAME.replace(" ", "_", regex=True).to_string(index=False),
    "sep line": "sep=;\n" + saved(sep=";"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "padded": CLEAN.replace(",", ", "),
    "padded quotes": saved(quoting=csv.QUOTE_ALL).replace('","', '"\t,  "'),
    "tabs after commas": CLEAN.replace(",", ",\t"),
    "trailing tabs": CLEAN.replace("\n", "\t\n"),
    "empty rows": "\n" + CLEAN.replace("ok\n", "ok\n\n  \n,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "names in capitals": HEADER.upper() + "\n" + BODY,
    "line break in a cell": CLEAN.replace("big, old", "big\nold"),
    "line break in a name": CLEAN.replace("note", '"a\nnote"'),
    "inch mark": CLEAN.replace("fine", '5" pipe'),
    "typographic minus": CLEAN.replace("-", "−"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    "index": FRAME.to_csv(),
    "many empty lines above": "\n" * 500 + CLEAN,
    "header as a comment": "# " + CLEAN,
}


@pytest.mark.parametrize("form", SAME)
def test_ordinary_forms_need_no_option(form):
    save(SAME[form])
    assert_clean_fit(f"lstsq t.csv {MODEL}")


NUMBERS = {
    "decimal comma": (saved(sep=";", decimal=","), "--decimal-comma"),
    "tabs and decimal commas": (saved(sep="\t", decimal=","), "--decimal-comma"),
    "quoted decimal comma": (saved(decimal=","), "--decimal-comma"),
    "thousands": (CLEAN.replace("2250.25", '"2,250.25"'), "--thousands ,"),
    "thousands points": (
        saved(sep=";", decimal=",").replace("1234", "1.234"),
        "--thousands . --decimal-comma",
    ),
    "thousands spaces": (CLEAN.replace("2250", "2\u00a0250"), "--thousands space"),
    "thousands apostrophes": (CLEAN.replace("2250", "2’250"), '--thousands "\'"'),
}


@pytest.mark.parametrize("form", NUMBERS)
def test_number_formats_with_one_reading_need_no_option(form):
    content, option = NUMBERS[form]
    save(content)
    assert_clean_fit(f"lstsq t.csv {MODEL}")
    assert_clean_fit(f"lstsq t.csv {MODEL} {option}")


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        ("1;1\n" * 300 + "2,5;1", 302.5),
        ("1,234;1\n0,500;1", 1.734),
        ("1,234;1\n1,000,000;1", 1_001_234),
        ("1,234;0.5\n766;1", 2000),
        ("1.234;0,5\n766;1", 2000),
        ("1,234;0,5\n766;1", 767.234),
        ("1.234;1\n766;1", 767.234),
        ("1.25;1,2\n766;1", 767.25),
        ("1,234;1\n766;1", None),
        ("1,234;1\n7.5;1", None),
        ("1,234;0.5\n7660;1", None),
        ("1.234.567;1\n3;1", 1_234_570),
    ],
)
def test_a_mark_is_read_from_all_the_evidence_or_asked_about(rows, total):
    save(f"y;unused;x\n{rows}\n".replace("\n", ";1\n").replace("x;1", "x"))
    command = "lstsq t.csv --target y --features x --no-intercept"
    if total is None:
        assert "--decimal-comma" in refusal(command)
    else:
        fit = result(command)
        assert fit["coefficients"][0] * fit["rows_used"] == pytest.approx(total)


def test_decimal_commas_beside_decimal_points_are_refused():
    save("y;x\n2.5;1\n1,5;2\n")
    assert "more than one way, such as '1,5' in row 2" in refusal("leverage t.csv")


@pytest.mark.parametrize("end", ["\n", "\r\r\n"])
@pytest.mark.parametrize("gaps", [["a,", "b,NA"], ["a,?", "b,", "a,?"]])
def test_rows_without_numbers_are_not_taken_for_the_header(gaps, end):
    save(end.join(["g,y", *gaps, "a,1", "b,3", "b,5"]))
    fit = result("lstsq t.csv --target y --categorical g --drop-missing --missing ? --missing NA")
    np.testing.assert_allclose(fit["coefficients"], [1, 3])
    assert fit["rows_dropped"] == len(gaps)


def test_a_title_above_a_matrix_without_a_header():
    save("Trial 4\n1,2,3\n3,5,1\n4,4,0\n1,1,1\n")
    assert json.loads(invoke("leverage t.csv --json").stdout)["rows_used"] == 4


TITLES = {
    "title": ("Sales, 2024\n\n", 1),
    "close title": ("Sales\nin euros, net\n", 2),
    "padded title": ("Sales,,,,\n,,,,\n", 1),
    "year": ("2024,,,,\n", 1),
    "title as wide as the table": ("Sales, by city, in euros, net, 2024\n", 1),
    "title wider than the table": ("a,b,c,d,e,f,g\n", 1),
    "comments": ("# exported\n# by: me\n", 2),
    "comments like rows": ('# a,b,c,d,e\n# 5" pipes; "net\n#f,g,h,i,j\n', 3),
    "long comments": ("# licence; text\n" * 300, 300),
}


@pytest.mark.parametrize("form", TITLES)
def test_titles_are_skipped_and_named(form):
    title, count = TITLES[form]
    save(title + CLEAN)
    done = invoke(f"lstsq t.csv {MODEL} --json")
    np.testing.assert_allclose(json.loads(done.stdout)["coefficients"], REFERENCE, rtol=1e-10)
    assert f"skipped {count} line" in done.stderr
    assert title[:4] in done.stderr
    assert_clean_fit(f"lstsq t.csv {MODEL} --skip-rows {title.count(chr(10))}")


@pytest.mark.parametrize(
    ("top", "rows"),
    [
        ("# made in 2024\n", 3),
        ("# 9,9\n", 3),
        ("May, 2024\nx,y\n", 3),
        ("Sales\nx,\n", None),
        ("Sales\n", None),
        ("x,y\nm,kg\n", None),
        ("9,9\nx,y\n", None),
    ],
)
def test_no_row_of_data_is_taken_for_a_title(top, rows):
    save(top + "1,2\n3,5\n4,4\n")
    if rows:
        assert json.loads(invoke("leverage t.csv --json").stdout)["rows_used"] == rows
    else:
        assert "t.csv" in refusal("leverage t.csv")


@pytest.mark.parametrize("name", ["", "spare"])
@pytest.mark.parametrize("place", [1, 4])
def test_an_empty_column_is_left_out_unless_it_is_asked_for(place, name):
    frame = FRAME.drop(columns="note")
    frame.insert(place, name, np.nan)
    save(frame.to_csv(index=False)), frame.to_parquet("t.parquet")
    for file in ("t.csv", "t.parquet"):
        done = invoke(f"lstsq {file} --target price --categorical city --json")
        np.testing.assert_allclose(json.loads(done.stdout)["coefficients"], REFERENCE, rtol=1e-10)
        assert ("'spare'" in done.stderr) == bool(name)
    assert "is missing" in refusal(f"lstsq t.parquet --target price --features {place + 1}")


def test_a_column_with_one_late_value_is_not_empty():
    save("y,x,z\n" + "1,2,\n" * 300 + "1,2,3\n")
    assert "row 1, column 'z': the value is missing" in refusal("lstsq t.csv --target y")


def test_ten_million_empty_lines_are_only_empty_lines():
    save(CLEAN.replace("fine\n", "fine" + "\n" * 10**7))
    assert_clean_fit(f"lstsq t.csv {MODEL}")


CURED = {
    "totals": (CLEAN + "1,2,3,Total,\n", "--skip-footer 1"),
    "bare totals": (CLEAN + "14547.75,508.75,3.25,Oslo,\n", "--skip-footer 1"),
    "windows text": (CLEAN.encode("cp1252"), "--encoding cp1252"),
    "unicode text": (saved(sep="\t").encode("utf-16"), "--encoding utf-16"),
    "gaps": (CLEAN + "NA,1,1,Bern,\n5,,1,Oslo,\n5,1,1,,\n", "--drop-missing"),
}


@pytest.mark.parametrize("form", CURED)
def test_the_error_names_the_option_that_cures_it(form):
    content, option = CURED[form]
    save(content)
    named = option.split()[0] if "encoding" in option else option
    assert named in refusal(f"lstsq t.csv {MODEL}")
    assert_clean_fit(f"lstsq t.csv {MODEL} {option}")


REFUSED = {
    "error cell": (CLEAN.replace("990.5", "#DIV/0!"), "row 4, column 'price': '#DIV/0!'"),
    "infinity": (CLEAN.replace("64.5", "1e999"), "row 3, column 'area': '1e999' is not finite"),
    "unit": (CLEAN.replace("71.25", "71 m2"), "row 2, column 'area': '71 m2'"),
    "brackets": (CLEAN.replace("-1.5", "(1.5)"), "leading minus sign"),
    "trailing minus": (CLEAN.replace("-1.5", "1.5-"), "leading minus sign"),
    "wide digits": (CLEAN.replace("64.5", "６４．５"), "ASCII digits"),
    "units row": (HEADER + "\nEUR,m2,%,,\n" + BODY, "row 1, column 'price': 'EUR'"),
    "ambiguous comma": (CLEAN.replace("990.5", '"1,990"'), "--decimal-comma or --thousands"),
    "long row": (CLEAN.replace("990.5", "990,5"), "row 4 has more cells"),
    "short row": (CLEAN.replace("990.5,", ""), "row 4 has fewer cells"),
    "late long row": (CLEAN + BODY * 30 + "1,2,3,4,5,6,7,8\n", "line 250 has more cells"),
    "open quote": (CLEAN.replace("fine", '"fine'), "row 3 opens a quote"),
    "open quote first": (BODY.join([CLEAN, '"', ""]).replace('"big, old"', ""), "row 17 opens"),
    "two open quotes": (CLEAN.replace(",ok", ',"ok'), "quote"),
    "header alone": (HEADER, "no rows"),
    "empty": ("", "empty"),
    "blank": ("\n\n", "no rows"),
    "cut gzip": (gzip.compress((CLEAN + BODY * 50).encode())[:-12], "truncated"),
    "misspelt": (CLEAN.replace("area", "areas"), "did you mean 'areas'"),
    "twice named": (CLEAN.replace("note", "area"), "columns 2 and 5"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_bad_tables_are_refused_even_with_drop_missing(form):
    content, cause = REFUSED[form]
    save(content)
    assert cause in refusal(f"lstsq t.csv {MODEL} --drop-missing")


@pytest.mark.parametrize("before", [0, 250])
@pytest.mark.parametrize(
    ("delimiter", "pad"), [(",", "  "), (",", "\t"), (";", " \u00a0"), ("\t", "  "), ("|", " \t ")]
)
def test_padding_around_quotes_is_not_part_of_a_cell(delimiter, pad, before):
    levels = ['"', '"b"', "a", "a,\n  c", 'a,  "c"  , d', "a,c", 'c" , d']
    cells = ['"' + level.replace('"', '""') + '"' for level in [*levels, ""]]
    rows = [["g", "y", "h"], *[["a", "1", "x"]] * before, *([cell, "1", "x"] for cell in cells)]
    rows += [[pad + cell + pad for cell in (label, '"3"', '"x"')] for label in cells]
    save("\n".join(map(delimiter.join, rows)))
    fit = result("lstsq t.csv --target y --categorical g,h --no-intercept --drop-missing")
    assert fit["names"] == [f"g={level}" for level in levels]
    means = [(before + 4) / (before + 2) if level == "a" else 2 for level in levels]
    np.testing.assert_allclose(fit["coefficients"], means)
    assert fit["rows_dropped"] == 2


@pytest.mark.parametrize("ending", [",,", ",,,,,\n", ", , , \n", ",\t\n", ",,\n,,,,,,\n"])
@pytest.mark.parametrize("label", ["b", '"b,c,d"'])
def test_trailing_separators_may_start_late(label, ending):
    save("g,y\n" + "a,1\n" * 250 + f"{label},3{ending}")
    fit = result("lstsq t.csv --target y --categorical g")
    assert fit["names"][1] == "g=" + label.strip('"')
    np.testing.assert_allclose(fit["coefficients"], [1, 2])


@pytest.mark.parametrize("row", ["2,3,,,7", "2,3,7,,,", "2,3,,7,,"])
def test_trailing_separators_do_not_hide_a_late_cell(row):
    save("x,y\n" + "1,2\n" * 250 + row + "\n")
    assert "has more cells" in refusal("leverage t.csv --drop-missing")


def test_text_is_never_guessed_to_be_a_category():
    save(CLEAN)
    message = refusal("lstsq t.csv --target price")
    assert "row 1, column 'city': 'Zürich'" in message
    assert message.endswith("add --categorical city\n")
    assert message.count("--") == 1


def test_columns_without_a_header_go_by_number():
    save(BODY)
    assert_clean_fit("lstsq t.csv --target 1 --features 2,3 --categorical 4")
    assert "--header" in refusal(f"lstsq t.csv {MODEL}")


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        ("x,2019,2020", "--header"),
        ("0,1,2", "--header"),
        ("#REF!,1,2", "row 1"),
        ("NA,,2", "row 1"),
    ],
)
def test_a_doubtful_first_row_is_not_dropped(first, cause):
    save(first + "\n1.5,2,3\n4,5,7\n1,0,0\n2,2,1\n")
    assert cause in refusal("leverage t.csv")
    assert result("leverage t.csv --header")["rows_used"] == 4


def test_one_column_tells_a_missing_value_from_an_empty_line():
    save('y\n1\n\n""\n3\n')
    assert "row 2, column 'y': the value is missing" in refusal("leverage t.csv")


@pytest.mark.parametrize("text", ["# x y\n1 2\n3 5\n4 4\n", ",,x,y\na,1,1,2\nb,2,3,5\nc,3,4,4\n"])
def test_headers_that_numpy_and_pandas_write(text):
    save(text)
    assert result("lstsq t.csv --target y")["names"] == ["(intercept)", "x"]


@pytest.mark.parametrize(
    ("allowed", "memory", "threads"), [(64, 1e12, 8), (3, 1e12, 3), (64, 6e8, 2), (64, 2e8, 1)]
)
def test_duckdb_gets_the_threads_that_its_memory_can_feed(monkeypatch, allowed, memory, threads):
    monkeypatch.setattr(database, "thread_count", lambda: allowed)
    monkeypatch.setattr(database, "memory_limit", lambda: memory)
    with database.database(Path("t.csv"), Path("tmp")) as db:
        assert db.execute("SELECT current_setting('threads')").fetchone() == (threads,)
