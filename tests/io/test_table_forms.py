"""Codes, layouts and formats: nothing is misread, lost or leaked."""

import gzip
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from click.testing import CliRunner
from pyroimpute.cli import main

import pyroimpute
from pyroimpute.config import FileOptions, TableOptions
from pyroimpute.io.tables import open_table
from pyroimpute.kinds.table.schema import TableSchema

N = 60


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": pd.array(random.integers(20, 80, N)),
            "pay": random.normal(3000, 500, N).round(2),
            "town": random.choice(["Köln", "New York", "Oslo"], N),
        }
    )
    return frame.mask(np.arange(3 * N).reshape(N, 3) % 11 == 10)


@pytest.fixture
def fill(run):
    def fill(source, *words, out=None, fails=False):
        out = out or f"out{''.join(Path(source).suffixes)}"
        fitting = () if "--model" in words else ("--steps", 2)
        return run("impute", "--table", source, "--out", out, *fitting, *words, fails=fails)

    return fill


def read(text, **options):
    Path("in.csv").write_text(text)
    return open_table(Path("in.csv"), TableOptions(file=FileOptions(**options)))


def numbers(text, **options):
    rows = read(text, **options).training_rows()
    return TableSchema.describe(rows.frame, TableOptions(), rows.text).read(rows).values.numpy()


def described(**columns):
    frame = pd.DataFrame(columns)
    frame["other"] = np.random.default_rng(0).normal(size=len(frame))
    return TableSchema.describe(frame, TableOptions(), None).columns[0]


def drawn(frame, **options):
    imputer = pyroimpute.fit(frame, steps=3, members=1, **options)
    return imputer.impute(pd.concat([frame] * 5), list(frame.columns), seed=0)


AGES = np.random.default_rng(0).integers(18, 81, 200)
GRADES = np.arange(200) % 5 + 1


@pytest.mark.parametrize(
    ("values", "codes", "found"),
    [
        (AGES, [-999], True),
        (AGES, [99] * 9, True),
        (AGES, [-1] * 9, True),
        (AGES, [-9, -9, -9, 998, 999, 999], True),
        (AGES / 10, [12345] * 4, True),
        (GRADES, [9] * 5, True),
        (GRADES, [97, 98, 98, 99], True),
        (AGES * 1000, [0] * 50, False),
        (AGES + 18, [99] * 3, False),
        (GRADES + 3, [9] * 9, False),
        (GRADES - 1, [-1] * 30, False),
    ],
)
def test_a_code_far_from_the_rest_is_no_value(values, codes, found):
    assert described(x=np.r_[values, codes]).sentinels == tuple(sorted(set(codes))) * found


def test_a_code_is_kept_and_not_used_until_it_is_declared(fill, table):
    table.loc[:5, "pay"] = -999.0
    table["end"] = ["9999-12-31"] * 9 + [f"2020-01-{day % 28 + 1:02}" for day in range(N - 9)]
    table.loc[50:, "end"] = None
    table.to_csv("in.csv", index=False)
    said = fill("in.csv", "--best-guess", "--missing", "none", "--independent")
    assert "--missing -999.0" in said and "--missing 9999-12-31" in said
    assert "No cell is 'none'" in said
    out = pd.read_csv("out.csv")
    assert (out.pay[:6] == -999).all() and (out.pay[6:] > 1500).all()
    assert (out.end[:9] == "9999-12-31").all() and (out.end[9:] < "2021").all()
    fill("in.csv", "--missing", "-999", out="out.parquet")
    assert pd.read_parquet("out.parquet").pay.min() > 0


@pytest.mark.filterwarnings("ignore:Column")
def test_blanks_that_mean_something_stay_and_no_person_is_stored(fill, table):
    rows = np.arange(N)
    private = {
        "first_name": np.array(["Ann", "Bob", "Eve"])[rows % 3],
        "reach": [f"user{k % 6}@example.org" for k in rows],
        "phone": 7700900100 + rows % 7,
        "seen by": [f"Mary {chr(65 + k % 25)}son" for k in rows],
        "Comments": np.array(["Not weighed.", "Came late."])[rows % 2],
    }
    table = table.assign(**pd.DataFrame(private).convert_dtypes().mask(table.age.isna()))
    table["dead"] = np.where(rows % 9, None, "x")
    Path("secret").mkdir()
    table.to_csv("secret/in.csv", index=False)
    assert "tick box" in fill("secret/in.csv", "--save-model", "m.safetensors")
    out = pd.read_csv("out.csv")
    assert out.iloc[:, :3].notna().all().all()
    assert out.iloc[:, 3:].isna().equals(table.iloc[:, 3:].isna())
    saved = Path("m.safetensors").read_bytes()
    assert not any(each in saved for each in (b"Eve", b"example", b"77009", b"Mary", b"secret"))
    imputer = pyroimpute.load("m.safetensors")
    imputer.fill_all = True
    assert (imputer.impute(table).dead == "x").all()
    assert described(species_name=["Blue Tit", "Great Tit"] * 9).role == "modelled"


def test_two_commands_find_their_data_without_a_path_in_the_model(run, table, monkeypatch):
    Path("secret").mkdir()
    table.to_csv("secret/in.csv", index=False)
    run("train-full", "--data", "secret/in.csv", "--steps", 1)
    monkeypatch.chdir("secret")
    run("train-partial", "--full", "../full.safetensors", "--steps", 1, "--out", "../m.safetensors")
    assert all(b"secret" not in each.read_bytes() for each in Path("..").glob("*.safetensors"))
    assert "flatter" in run("evaluate", "--model", "../m.safetensors", "--data", "in.csv")


@pytest.mark.parametrize(
    ("place", "lines"),
    [
        (0, ["#exported by a tool, v2, site A"]),
        (0, ["# one", "# two, three"]),
        (1, ["years,EUR,"]),
        (30, ["# the second site, from May"]),
        (30, ["Subtotal,80000,"]),
        (N + 1, ["Total,180000,", "Source: annual report"]),
        (N + 1, [",,", "Average,3000,", "Notes: a, b, c, d"]),
        (N + 1, ["(60 rows)"]),
    ],
)
def test_lines_that_are_not_data_are_kept_in_place(fill, table, place, lines):
    clean = table.to_csv(index=False).splitlines()
    text = "\n".join([*clean[:place], *lines, *clean[place:], ""])
    np.testing.assert_array_equal(numbers("\n".join(clean)), numbers(text))
    fill("in.csv")
    out = Path("out.csv").read_text().splitlines()
    assert out[place : place + len(lines)] == lines and len(out) == len(clean) + len(lines)


def test_headers_and_marks_in_doubt(fill):
    body = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)).round(2))
    body = body.to_csv(index=False, header=False)
    assert read("400,410,420\n" + body).names == ["400", "410", "420"]
    assert read("0.1,0.3,0.2\n" + body).names == ["V1", "V2", "V3"]
    assert read("0.1,0.3,0.2\n" + body, header=True).rows == 20
    assert read("2019,2020,2021\n" + body, header=False).rows == 21
    assert read("#a,b,c\n" + body).names == ["#a", "b", "c"]
    for header, rows in ("a,b\n", body), ("a,b\n", body.replace("\n", ",1\n")):
        with pytest.raises(pyroimpute.InputError, match="header"):
            read(header + rows)
    assert numbers("kg\n71,8\n84,9\n60\n53,8\n").ravel().tolist() == [71.8, 84.9, 60, 53.8]
    prices = "k;price\n" + "".join(f"{k % 7};{k}\n" for k in range(200, 999)) + "1;1.250\n"
    assert numbers(prices)[-1, 1] == 1250 and numbers(prices, decimal=".")[-1, 1] == 1.25
    assert read("a:b\n1:2\n3:4\n", sep=":").names == ["a", "b"]


def test_dates_and_codes_are_drawn_as_what_they_are():
    random = np.random.default_rng(0)
    days = pd.Timestamp("1955-01-01") + pd.to_timedelta(random.integers(0, 9000, 150), "D")
    frame = pd.DataFrame(
        {
            "ymd": days.strftime("%Y%m%d").astype(int),
            "born": days[::-1].strftime("%d/%m/%y"),
            "zip": random.choice(random.integers(10000, 99999, 40), 150),
            "month": np.roll(days.month, 7),
            "day": np.roll(days.day, 7),
            "wind_deg": random.integers(0, 360, 150),
        }
    )
    out = drawn(frame, time=False)
    assert out.dtypes.equals(frame.dtypes) and out.zip.isin(frame.zip).all()
    assert pd.to_datetime(out.ymd, format="%Y%m%d").dt.year.between(1930, 2005).all()
    assert out.born.str[-2:].astype(int).between(45, 90).mean() > 0.97
    assert pd.to_datetime(out[["month", "day"]].assign(year=2000)).notna().all()
    assert out.wind_deg.between(0, 359).all()
    assert described(x=[f"l{k % 1100}" for k in range(3300)]).role == "passed through"


def test_frames_keep_blanks_as_holes_and_their_order_and_precision(table):
    sizes = pd.CategoricalDtype(["small", "medium", "large"], ordered=True)
    table["size"] = pd.Series(list(sizes.categories) * 20, dtype=sizes)
    table["town"] = table.town.fillna(" ")
    table["a,b"] = [Decimal("2"), *(Decimal(k) / 8 for k in range(1, N - 1)), None]
    imputer = pyroimpute.fit(table, steps=2, bounds={"a,b": (0, 8)})
    rows = table.assign(size=table["size"].cat.remove_categories("medium"))
    assert (out := imputer.impute(rows, seed=0))["size"].dtype == sizes
    assert set(out.town) == {"Köln", "New York", "Oslo"}
    values = imputer.impute(table, ["a,b"], seed=0)["a,b"]
    assert (values % 1 != 0).mean() > 0.5 and values.between(0, 8).all()


def test_a_polars_frame_comes_back_as_one(table):
    frame = pl.from_pandas(table).with_columns(
        pl.col("age").cast(pl.UInt8),
        pl.col("town").cast(pl.Categorical).alias("kind"),
        pl.Series("parts", [[1, None, 2**60 + 1]] * N),
    )
    out = pyroimpute.fit(frame, steps=2).impute(frame, seed=0)
    assert out.schema == frame.schema and not any(out.null_count().row(0))
    assert out["parts"].equals(frame["parts"])
    assert (out["pay"] == frame["pay"]).all() and (out["town"] == frame["town"]).all()


def test_a_workbook_changes_only_in_its_holes(fill, table):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    sheet.append(["Staff survey"])
    sheet.append([])
    sheet.append([*table.columns, "joined"])
    for k, row in enumerate(table.astype(object).where(table.notna(), None).to_numpy().tolist()):
        sheet.append([*row, datetime(2020, 1 + k % 12, 1 + k % 23) if k % 9 else None])
    sheet.append(["Total", "=SUM(B3:B62)"])
    sheet.insert_rows(30)
    book.save("in.xlsx")
    assert "sheet 'Data'" in fill("in.xlsx", "--indicators", "--independent")
    out = openpyxl.load_workbook("out.xlsx")
    assert out.sheetnames == book.sheetnames and out.active["A1"].value == "Read me"
    for before, after in zip(sheet.values, out["Data"].values, strict=True):
        assert all(a in (None, b) for a, b in zip(before, after, strict=False))
    rows = list(out["Data"].values)[3:-1]
    assert not any(rows.pop(26))
    assert {tuple(map(type, row[:4:2])) for row in rows} == {(int, str)}
    assert all(isinstance(row[3], datetime) and row[1] > 0 for row in rows)
    assert [row[4] for row in rows] == table.age.isna().tolist()
    fill("in.xlsx", "--draws", 2)
    assert pd.read_excel("out.xlsx").dropna().shape == (2 * N, 6)
    assert "no sheet" in fill("in.xlsx", "--worksheet", "x", fails=True)
    table.assign(town=table.town.replace("Oslo", "=1+1")).to_csv("in.csv", index=False)
    fill("in.csv", out="out.xlsx")
    assert "=1+1" in set(pd.read_excel("out.xlsx").town)


@pytest.mark.parametrize("form", ["dta", "sav"])
def test_stata_and_spss_keep_their_labels(fill, table, form):
    table = table.astype({"age": float}).assign(job=[1, 2, 9, np.nan] * 15, day=None)
    table["day"] = [datetime(2020, 1, 1 + k % 25).date() if k % 8 else None for k in range(N)]
    labels = {"job": {1: "work", 2: "study", 9: "rest"}}
    getattr(pyreadstat, f"write_{form}")(
        table, f"in.{form}", variable_value_labels=labels, column_labels={"pay": "Monthly"}
    )
    fill(f"in.{form}", "--independent")
    out, meta = getattr(pyreadstat, f"read_{form}")(f"out.{form}")
    assert meta.variable_value_labels == labels and meta.column_names_to_labels["pay"] == "Monthly"
    assert out.notna().all().all() and set(out.job) == {1, 2, 9} and "" not in set(out.town)
    assert ((out == table) | table.isna()).all().all()
    table.rename(columns={"pay": "pay (net)"}).to_csv("in.csv", index=False)
    assert "rows" not in fill("in.csv", out=f"other.{form}", fails=True)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_text_reads_as_plain(table, suffix):
    table.to_csv(f"in.csv.{suffix}", index=False)
    sample = open_table(Path(f"in.csv.{suffix}"), TableOptions()).sample
    assert sample.equals(read(table.to_csv(index=False)).sample)


def test_pipes_compression_and_links(fill, table):
    text = table.to_csv(index=False, sep=";")
    words = ["impute", "--table", "-", "--steps", "2", "--seed", "0"]
    piped = CliRunner().invoke(main, words, text, catch_exceptions=False).stdout
    Path("in.csv.gz").write_bytes(gzip.compress(text.encode()))
    Path("real.gz").touch(0o600)
    Path("out.csv.gz").symlink_to("real.gz")
    fill("in.csv.gz", "--seed", 0)
    assert gzip.decompress(Path("real.gz").read_bytes()).decode() == piped != text
    assert Path("out.csv.gz").is_symlink() and Path("real.gz").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("hole", ["NA", ""])
def test_aligned_columns_stay_aligned(fill, table, hole):
    if hole:
        table["town"] = table.town.str[:3]
    cells = table.astype(object).where(table.notna(), hole).astype(str)
    Path("in.txt").write_text(cells.to_string(index=False) + "\n")
    fill("in.txt")
    lines = Path("out.txt").read_text().splitlines()
    assert len(set(map(len, lines))) == 1
    words = [line.replace("New York", "NY").split() for line in lines]
    out = pd.DataFrame(words[1:], columns=words[0]).astype({"age": int, "pay": float})
    out["town"] = out.town.replace("NY", "New York")
    assert out.notna().all().all() and ((out == table) | table.isna()).all().all()


def test_parquet_parts_and_nested_cells_come_back_exactly(fill, table):
    wide = [Decimal(f"{10**19 + k}.000000000000000001") if k % 7 else None for k in range(N)]
    whole = pa.Table.from_pandas(table).append_column("wide", pa.array(wide, pa.decimal128(38, 18)))
    whole = whole.append_column("nest", pa.array([[k, None, 2**60 + 1] for k in range(N)]))
    for number in range(12):
        part = whole.slice(5 * number, 5)
        part = part.set_column(0, "age", part["age"].cast(pa.int8() if number else pa.int64()))
        (folder := Path(f"parts/site={'ab'[number // 6]}")).mkdir(parents=True, exist_ok=True)
        pq.write_table(part, folder / f"part-{number}.parquet")
    for stray in "_SUCCESS", "site=a/._part-0.parquet":
        Path("parts", stray).touch()
    fill("parts", out="out.parquet")
    out = pq.read_table("out.parquet")
    assert out["nest"].to_pylist() == whole["nest"].to_pylist() and not out["age"].null_count
    assert out["site"].to_pylist() == ["a"] * 30 + ["b"] * 30
    for name in "age", "pay", "wide":
        pairs = zip(whole[name].to_pylist(), out[name].to_pylist(), strict=True)
        assert all(before in (None, after) for before, after in pairs)


def test_8_bit_text_is_never_passed_off_as_utf_8(fill, table):
    table.to_csv("old.csv", index=False, encoding="cp1252")
    table.to_csv("new.csv", index=False)
    said = fill("old.csv", out="out.parquet", fails=True)
    assert "--encoding" in said and "rows" not in said
    fill("old.csv", "--save-model", "raw.safetensors")
    assert "--encoding" in fill("new.csv", "--model", "raw.safetensors", fails=True)
    fill("old.csv", "--encoding", "cp1252", "--save-model", "m.safetensors", out="out.parquet")
    assert "Köln" in set(pd.read_parquet("out.parquet").town)
    assert "--encoding" in fill("old.csv", "--model", "m.safetensors", fails=True)
    table.to_csv("wide.csv", index=False, encoding="utf-16")
    fill("wide.csv", "--model", "m.safetensors", "--encoding", "utf-16")
    assert pd.read_csv("out.csv", encoding="utf-16").town.nunique() == 3


def test_names_are_printed_safely_on_any_console(fill, table):
    table.rename(columns={"age": "年齢\x1b[2J"}).to_csv("in.csv", index=False)
    assert "\\x1b[2J" in fill("in.csv", "--save-model", "m.safetensors")
    shown = CliRunner("latin-1").invoke(main, ["info", "m.safetensors"], catch_exceptions=False)
    assert "\\u5e74" in shown.output and "\x1b" not in shown.output


def test_a_quoted_na_is_a_label_and_a_bare_one_a_hole(fill):
    rows = [f"{label},{k % 9 or 'NA'}" for k, label in enumerate(['"NA"', '"ZA"', "NA"] * 20)]
    sample = read("\n".join(['"country","v"', *rows, ""])).sample
    assert sample.country.iloc[:3].tolist() == ["NA", "ZA", None]
    assert "\"NA\" in 'country' is read as a label" in fill("in.csv")
    out = [line.split(",")[0] for line in Path("out.csv").read_text().splitlines()[1:]]
    assert set(out[::3]) == {'"NA"'} and set(out[2::3]) == {'"NA"', '"ZA"'}
