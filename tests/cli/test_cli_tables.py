"""Tables as people save them: each is read correctly, or refused with the remedy."""

import csv
import gzip
import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner
from test_cli import in_scratch_folder, invoke, refusal, result, run  # noqa: F401

from sketchla.cli import main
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


def test_markers_replace_the_default_ones():
    save("y,x,country\n1,1,NA\n2,3,NA\n4,2,ZA\n3,-999.0,ZA\n5,7,ZA\n6,?,ZA\n")
    fit = result("lstsq t.csv --target y --categorical country --missing -999 --missing ?"
                 " --drop-missing")  # fmt: skip
    assert (fit["baselines"], fit["rows_used"]) == (["country=NA"], 4)


def rows_kept(options, name="t.csv"):
    return sorted(result(f"leverage {name} --drop-missing {options}")["rows"])


@pytest.mark.parametrize("role", ["--features", "--categorical"])
@pytest.mark.parametrize(
    ("options", "missing", "valid"),
    [
        ("--missing -999", "-999.0", "999"),
        ("--missing -99,9 --decimal-comma", "-99,90", "-999"),
        ("--missing 9.999 --thousands . --decimal-comma", "9999", "9,999"),
        ("--missing 9,999 --thousands ,", "9999.0", "9.999"),
        ("--missing −9", "-9", "9"),
        ("--missing inf", "Infinity", "9"),
        ("--missing 1_2", "1_2", "12"),
        ("--missing BİLİNMİYOR", "BİLİNMİYOR", "9"),
        ("--missing BİLİNMİYOR", "bilinmiyor", "9"),
        ("--missing ΑΓΝΩΣΤΟΣ", "ΑΓΝΩΣΤΟΣ", "9"),
        ("--missing ΑΓΝΩΣΤΟΣ", "αγνωστος", "9"),
        ("--missing ' néant '", "ne\u0301ant", "9"),
        ("--missing ? --missing nan", "NaN", "9"),
        ("", "-nan", "9"),
    ],
)
def test_markers_are_read_as_cells_are(options, missing, valid, role):
    save(f"y;x\n1;1\n2;{missing}\n3;{valid}\n4;2\n")
    assert rows_kept(f"{role} x {options}") == [1, 3, 4]


@pytest.mark.parametrize("role", ["--features", "--categorical"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("marker", ["-999", "-999.9", "1e20", "9.96921e36"])
def test_markers_match_in_the_precision_of_a_parquet_column(marker, dtype, role):
    x = np.array([1, marker, 0, np.nan, 2], dtype)
    x[2] = np.nextafter(x[1], dtype(0))
    pq.write_table(pa.table({"x": x}), "t.parquet")
    assert rows_kept(f"{role} x --missing {marker} --missing ?", "t.parquet") == [1, 3, 5]


@pytest.mark.parametrize("stored", [pa.decimal128(9, 3), pa.decimal128(38, 18)])
@pytest.mark.parametrize("marker", ["-999.9", "9999.99", "-99.99", "99999.999"])
def test_markers_match_parquet_decimals(marker, stored):
    pq.write_table(pa.table({"x": pa.array(["1", marker, "2"]).cast(stored)}), "t.parquet")
    assert rows_kept(f"--missing {marker}", "t.parquet") == [1, 3]


@pytest.mark.parametrize("options", ["", "--decimal-comma", "--thousands _"])
@pytest.mark.parametrize("cell", ["2023_01", "1e1_0", "+-1", "+−1", "nan(1)", "NaN", "-NAN", "NA"])
def test_text_that_duckdb_would_cast_is_not_a_number(cell, options):
    save(f"y;x\n1;1\n2;{cell}\n3;4\n")
    message = refusal(f"leverage t.csv --missing ? --drop-missing {options}")
    assert f"row 2, column 'x': '{cell}' is not a number" in message


@pytest.mark.parametrize(
    ("levels", "options"),
    [(["9", "10", "1_10", "2_1"], ""), (["2,5", "10,5", "11"], "--decimal-comma")],
)
def test_levels_sort_as_numbers_only_if_they_are_numbers(levels, options):
    save("y;g\n" + "".join(f"1;{level}\n" for level in reversed(levels)))
    fit = result(f"lstsq t.csv --target y --categorical g --no-intercept {options}")
    assert fit["names"] == [f"g={level}" for level in levels]


def test_points_are_not_decimal_marks_beside_decimal_commas():
    save("x;y\n1,5;2\n1.234;3\n2;4\n")
    assert "'1.234'" in refusal("leverage t.csv --decimal-comma")
    assert "--decimal-comma" in refusal("leverage t.csv --thousands .")


@pytest.mark.parametrize("index", [None, pd.Index(range(3, 27, 3)), pd.Index(list("abcdefgh"))])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.parquet.gz"])
def test_a_pandas_index_is_not_a_feature(name, index):
    frame = FRAME.drop(columns="note")
    frame = frame if index is None else frame.set_axis(index)
    if name == "t.csv":
        save(frame.to_csv())
    else:
        content = frame.rename_axis("key").to_parquet(index=True)
        save(gzip.compress(content) if name.endswith("gz") else content, name)
    assert_clean_fit(f"lstsq {name} --target price --categorical city")


def test_parquet_types():
    frame = FRAME.assign(big=FRAME.area > 60, day=pd.Timestamp("2024-01-02"), rooms=[2, 10] * 4)
    frame.astype({"city": "category", "area": "float32", "change": str}).to_parquet("t.parquet")
    assert_clean_fit(f"lstsq t.parquet {MODEL}")
    fit = result("lstsq t.parquet --target price --features big --categorical rooms")
    assert fit["names"] == ["(intercept)", "big", "rooms=10"]
    assert "column 'day'" in refusal("lstsq t.parquet --target price --features day")
    save(Path("t.parquet").read_bytes()[:-20], "t.parquet")
    assert "cannot read t.parquet" in refusal("leverage t.parquet")


def test_a_path_is_not_a_pattern():
    save(FRAME.to_parquet(), "area=1/it's [1]*.parquet")
    save(FRAME[:3].to_parquet(), "area=1/it's 1.parquet")
    assert_clean_fit(f'lstsq "area=1/it\'s [1]*.parquet" {MODEL}')


@pytest.mark.skipif(os.name == "nt", reason="a backslash separates folders")
@pytest.mark.parametrize("name", ["b\\[1].parquet", "b\\*/t.parquet"])
def test_a_backslash_is_part_of_a_name(name):
    save(FRAME.to_parquet(), name)
    save(FRAME[:3].to_parquet(), "b/[1].parquet")
    assert_clean_fit(f"lstsq '{name}' {MODEL}")


def test_parquet_columns_keep_their_own_names():
    x, nested = np.array([1.0, 2, 4, 7]), [{"T": 1, "in": [{"t": 2}]}] * 4
    columns = [x, nested, 3 * x, x**2, [[1]] * 4, x, x]
    pq.write_table(pa.table(columns, names=["t", "s", "T", "", "l", "a", "a"]), "t.parquet")
    fit = result("lstsq t.parquet --target T --features t,4")
    assert fit["names"] == ["(intercept)", "t", "4"]
    np.testing.assert_allclose(fit["coefficients"], [0, 3, 0], atol=1e-12)
    assert "columns 6 and 7 are all called 'a'" in refusal("lstsq t.parquet --target a")


def test_names_stay_text():
    names = ["y", "=1+1", "a\"b'; --", "\x1b[31mred", "x,z"]
    frame = pd.DataFrame(np.random.default_rng(0).random((9, 5)), columns=names)
    save(frame.to_csv(index=False))
    assert result("lstsq t.csv --target y")["names"][1:] == names[1:]
    assert result("lstsq t.csv --target y --features x,z")["names"][1:] == ["x,z"]
    assert "\\x1b[31mred" in run("lstsq t.csv --target y -o fit.csv").stdout
    assert list(pd.read_csv("fit.csv")["name"][1:3]) == ["'=1+1", names[2]]


def test_columns_stay_aligned_across_duckdb_row_groups():
    rng = np.random.default_rng(0)
    x, g = rng.integers(0, 100, (2, 300_000))
    pd.DataFrame({"y": 3 * x + g % 2, "x": x.astype(str), "g": g % 2}).to_parquet("t.parquet")
    fit = result("lstsq t.parquet --target y --categorical g")
    np.testing.assert_allclose(fit["coefficients"], [0, 3, 1], atol=1e-9)


@pytest.mark.parametrize(
    ("allowed", "memory", "threads"), [(64, 1e12, 8), (3, 1e12, 3), (64, 6e8, 2), (64, 2e8, 1)]
)
def test_duckdb_gets_the_threads_that_its_memory_can_feed(monkeypatch, allowed, memory, threads):
    monkeypatch.setattr(database, "thread_count", lambda: allowed)
    monkeypatch.setattr(database, "memory_limit", lambda: memory)
    with database.database(Path("t.csv"), Path("tmp")) as db:
        assert db.execute("SELECT current_setting('threads')").fetchone() == (threads,)


@pytest.mark.parametrize("twin", ["OSLO", "Oslo.", "Ｏｓｌｏ", "Bergen"])
def test_levels_that_look_like_one_are_named(twin):
    Path("t.csv").write_text(f"y,city\n1,Oslo\n2,{twin}\n4,Oslo\n", encoding="utf-8")
    outcome = CliRunner().invoke(main, ["lstsq", "t.csv", "--target", "y", "--categorical", "city"])
    assert outcome.exit_code == 0
    assert ("count as two levels" in outcome.stderr) == (twin != "Bergen")
