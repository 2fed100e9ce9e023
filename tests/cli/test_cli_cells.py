"""What a table's cells and names mean: missing values, levels and Parquet's types."""

import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from test_cli import in_scratch_folder, invoke, refusal, result, run  # noqa: F401
from test_cli_tables import FRAME, MODEL, assert_clean_fit, save

from sketchla.cli import main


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


@pytest.mark.parametrize("twin", ["OSLO", "Oslo.", "Ｏｓｌｏ", "Bergen"])
def test_levels_that_look_like_one_are_named(twin):
    Path("t.csv").write_text(f"y,city\n1,Oslo\n2,{twin}\n4,Oslo\n", encoding="utf-8")
    outcome = CliRunner().invoke(main, ["lstsq", "t.csv", "--target", "y", "--categorical", "city"])
    assert outcome.exit_code == 0
    assert ("count as two levels" in outcome.stderr) == (twin != "Bergen")
