"""`pyroimpute impute --table`, on files as people save them."""

import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file

import pyroimpute
from pyroimpute.config import TableOptions
from pyroimpute.io.tables import base, open_table

HEADER = "code,serial_id,size,price,day,country"
QUICK = ("--steps", 2, "--seed", 0)


@pytest.fixture(scope="module")
def clean():
    random, lines = np.random.default_rng(0), [HEADER]
    for k in range(40):
        day = pd.Timestamp("2024-01-05") + pd.Timedelta(days=int(random.integers(300)))
        cells = [f"00{k % 3}", str(9 * 10**18 + k), str(random.integers(2, 60))]
        cells += [
            f"{random.integers(9000, 20000) / 10:.2f}",
            f"{day:%Y-%m-%d}",
            ["DE", "FR", "US"][k % 3],
        ]
        if k % 2:
            cells[2 + k // 2 % 4] = ""
        lines.append(",".join(cells))
    return "\n".join(lines) + "\n"


@pytest.fixture
def fill(run):
    """Gives the filled file's text, and keeps the messages in `fill.said`."""

    def filled(text, *words, name="in.csv"):
        Path(name).write_bytes(text.encode(errors="surrogateescape"))
        quick = ("--seed", 0) if "--model" in words else QUICK
        filled.said = run(
            "impute", "--table", name, "--out", out := f"out{name[2:]}", *quick, *words
        )
        return Path(out).read_bytes().decode(errors="surrogateescape")

    return filled


def cells(text, **options):
    return pd.read_csv(io.StringIO(text), dtype=object, keep_default_na=False, **options)


def by_cell(change, separator=","):
    """A form in which `change(cell, column)` rewrites each cell of the data."""

    def form(text):
        header, *rows = (line.split(",") for line in text.splitlines())
        rows = [
            [change(cell, name) for cell, name in zip(row, header, strict=True)] for row in rows
        ]
        return "".join(separator.join(row) + "\n" for row in [header, *rows])

    return form


def in_column(name, change, separator=","):
    return by_cell(lambda cell, own: change(cell) if cell and own == name else cell, separator)


def dates(form):
    return in_column("day", lambda cell: form(pd.Timestamp(cell)))


def test_observed_cells_keep_their_text_and_draws_take_their_spelling(fill, clean):
    before, after = cells(clean), cells(fill(clean))
    assert after.where(before != "", "").equals(before)
    patterns = {
        "size": r"\d+",
        "price": r"\d+\.\d0",
        "day": r"202\d-\d\d-\d\d",
        "country": "DE|FR|US",
    }
    assert all(after[name].str.fullmatch(pattern).all() for name, pattern in patterns.items())
    said = " ".join(fill.said.split())
    assert "serial_id id passed through 0.0%" in said
    assert "price number modelled 12.5%" in said
    assert all(words in said for words in ("20 cells filled", "one random draw", "--best-guess"))


FORMS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "space after the comma": lambda text: text.replace(",", ", "),
    "title": lambda text: "Sales, by country\n\n" + text,
    "padded title": lambda text: "Sales,,,,,\n,,,,,\n" + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "total": lambda text: text + "Total,,1200,,,\n",
    "padding below": lambda text: text + ",,,,,\n" * 3,
    "separator ends each row": lambda text: text.replace("\n", ",\n"),
    "quoted": by_cell(lambda cell, _: cell and f'"{cell}"'),
    "Latin-1": lambda text: text.replace("FR", "F\udce9").replace("size", "gr\udcf6\udcdfe"),
    "thousands": in_column("price", lambda cell: f"{float(cell):,.2f}", "\t"),
    "thousands points": in_column(
        "price", lambda cell: f"{float(cell):_.2f}".replace(".", ",").replace("_", "."), ";"
    ),
    "currency": in_column("price", "${}".format),
    "per cent": in_column("size", "{}%".format),
    "day first": dates("{:%d/%m/%Y}".format),
    "unpadded month first": dates(lambda day: f"{day.month}/{day.day}/{day.year}"),
    "short year": dates("{:%d.%m.%y}".format),
    "month's name": dates("{:%d %b %Y}".format),
    "with a zone": dates("{:%Y-%m-%dT%H:%M:%S.000Z}".format),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gets_the_clean_result_in_its_own_dialect(fill, clean, name):
    assert fill(FORMS[name](clean)) == FORMS[name](fill(clean))


SAME = {
    "blank lines": lambda text: text.replace("\n", "\n\n", 5) + "\n  \n",
    "no last line end": str.rstrip,
    "short rows": lambda text: text.replace(",\n", "\n"),
    "R's NA": by_cell(lambda cell, _: cell or "NA"),
    **{
        token: by_cell(lambda cell, name, token=token: cell or token * (name != "country"))
        for token in ("NaN", "N/A", "?", ".", " ")
    },
}


@pytest.mark.parametrize("name", SAME)
def test_a_form_gets_the_clean_result(fill, clean, name):
    assert fill(SAME[name](clean)) == fill(clean)


def test_spaces_round_cells_are_kept_and_not_read(fill, clean):
    spaced = fill(by_cell(lambda cell, _: f" {cell} ")(clean))
    assert spaced.splitlines()[1].startswith(" 000 , 9")
    assert spaced.replace(" ", "") == fill(clean)


def test_numbers_as_pandas_writes_them_are_a_header(fill):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3))).mask(np.eye(20, 3) > 0)
    assert fill(table.to_csv()).startswith(",0,1,2\n")
    assert "20 rows" in fill.said


def test_a_file_without_a_header_loses_no_row(fill, clean):
    body = "\n".join(line.split(",", 2)[2] for line in clean.splitlines()[1:]) + "\n"
    assert len(fill(body).splitlines()) == 40
    assert "40 rows" in fill.said


@pytest.mark.parametrize(
    ("empty", "words", "is_label"),
    [
        ("", (), True),
        ("7", (), False),
        ("NA", (), False),
        ("", ("--missing", "NA"), False),
        ("7", ("--missing", ""), True),
    ],
)
def test_na_among_labels(fill, clean, empty, words, is_label):
    rows = [f"{empty if k == 3 else k * k},{('NA', 'None', 'US')[k % 3]}" for k in range(30)]
    country = cells(fill("\n".join(["x,country", *rows]), *words)).country
    assert set(country[1::3]) == {"None"}
    assert set(country[::3]) == {"NA"} if is_label else "NA" not in set(country)
    assert f"NA in 'country' is read as {'a label' if is_label else 'missing'}" in fill.said


def test_one_padded_number_is_no_code_and_near_twins_are_pointed_out(fill):
    rows = [f"{k * k},{'ab'[k % 2]}" for k in range(2, 30)]
    filled = cells(fill("\n".join(["x,y", "007,A", ",a", *rows])))
    assert filled.x[0] == "007" and filled.x[1].isdecimal()
    assert "'A', 'a', which count as different" in fill.said


def test_text_stays_text(fill):
    labels = ["=1+1", "+", "-", "@x", 'say "hi", twice', "two\nlines"]
    table = pd.DataFrame({"x": np.arange(60) % 7, "=label": labels * 10}).mask(
        np.eye(60, 2, -4) > 0
    )
    filled = cells(fill(table.to_csv(index=False), "--indicators"))
    assert list(filled["=label"].drop(5)) == list(table["=label"].drop(5))
    assert list(filled)[2:] == ["imputed_x", "imputed_=label"]
    assert np.array_equal(filled.iloc[:, 2:].astype(int), table.isna())


def test_an_empty_row_is_drawn_and_holes_that_stay_are_reported(fill, clean):
    last = fill(clean + ",,,,,\n").splitlines()[-1].split(",")
    assert [bool(cell) for cell in last] == [True, False, True, True, True, True]
    assert "1 row(s) had no value" in fill.said
    assert "'serial_id' is not in the model, so it keeps its 1 hole" in fill.said


def test_the_long_format(fill, clean):
    long, table = cells(fill("A title\n" + clean, "--draws", 2, "--with-original")), cells(clean)
    assert list(long) == [".imp", ".id", *table]
    assert list(long[".imp"].astype(int)) == [0] * 40 + [1] * 40 + [2] * 40
    assert list(long[".id"].astype(int)) == list(range(1, 41)) * 3
    assert long[:40][list(table)].replace("NA", "").equals(table)
    assert "" not in set(long.country)  # R would read it as a label
    assert not long[40:].isin(["", "NA"]).any(axis=None)


def test_a_saved_model_fills_new_rows_as_python_does(run, fill, clean):
    first = fill(clean, "--save-model", "model.safetensors")
    assert fill(clean, "--model", "model.safetensors") == first
    frame = cells(clean).replace("", None)
    in_python = pyroimpute.load("model.safetensors").impute(frame, seed=0)
    assert in_python.to_csv(index=False, lineterminator="\n") == first
    one = cells(
        fill("Country;day;price;size;code\nNA;;;12;007\n", "--model", "model.safetensors"), sep=";"
    )
    assert (one.Country[0], one.code[0], one.day[0][:3]) == ("NA", "007", "202")
    assert "never saw: '007'" in fill.said
    assert "country" in run("info", "model.safetensors")
    Path("all.csv").write_text(clean)
    assert "label_error" in run("evaluate", "--model", "model.safetensors", "--data", "all.csv")


def test_the_training_commands_take_a_table(run, clean):
    Path("in.csv").write_text(clean)
    words = ("--data", "in.csv", "--steps", 3, "--ignore", "code,day", "--bounds", "size=5:")
    run("train-full", *words)
    run("train-partial", "--steps", 3)
    assert "ignored" in run("train", *words, "--out", "both.safetensors")
    apart, both = load_file("model.safetensors"), load_file("both.safetensors")
    assert all((apart[name] == both[name]).all() for name in both)


def test_parts_join_up_and_the_sample_is_bounded(fill, clean, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_CELLS", 42)
    monkeypatch.setattr(base, "SAMPLED_ROWS", 20)
    before, after = cells(clean), cells(fill(clean, "--draws", 2))
    assert after[40:].reset_index()[list(before)].where(before != "", "").equals(before)
    assert list(after[".id"].astype(int)) == list(range(1, 41)) * 2
    sample = open_table(Path("in.csv"), TableOptions()).sample
    assert len(sample) == 20
    assert sample.index.is_monotonic_increasing and sample.index[0] < 10 < 30 < sample.index[-1]


def test_parquet_keeps_its_types(run, holed):
    table = holed.set_axis(holed.index * 7).assign(
        wide=pd.array([2**62 + 1, None] * 300), lists=[[1]] * 600
    )
    table.to_parquet("in.parquet", index=True)
    run("impute", "--table", "in.parquet", *QUICK)
    assert pq.read_schema("in-imputed.parquet") == pq.read_schema("in.parquet")
    filled = pd.read_parquet("in-imputed.parquet")
    assert filled.index.equals(table.index)
    assert filled.wide.iloc[0] == 2**62 + 1
    pd.testing.assert_frame_equal(filled.mask(table.isna()), pd.read_parquet("in.parquet"))
    assert filled[["age", "region", "joined", "member"]].notna().all(axis=None)
    run("impute", "--table", "in.parquet", *QUICK, "--out", "out.csv")
    assert list(pd.read_csv("out.csv").age) == list(filled.age)


def test_text_to_parquet(run, fill, clean):
    wanted = cells(fill(clean))
    run("impute", "--table", "in.csv", "--out", "out.parquet", *QUICK)
    written = pq.read_table("out.parquet")
    assert written["code"].type in (pa.string(), pa.large_string())
    assert written["price"].to_pylist() == list(wanted.price.astype(float))


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    Path("in.parquet").touch()
    assert "pyroimpute[parquet]" in run("impute", "--table", "in.parquet", fails=True)


def first_price(new):
    return lambda text: text.replace(text.splitlines()[1].split(",")[3], new, 1)


@pytest.mark.parametrize(
    ("spoil", "words", "message"),
    [
        (first_price("inf"), (), "Row 1 of column 'price' is infinite"),
        (first_price("about 12"), (), "Row 1 of column 'price' is 'about 12'"),
        (first_price("1,2,3"), (), "has 8 cells, but the header has 6"),
        (first_price('"12'), (), "stray quotation mark"),
        (dates(lambda day: f"{day.day % 12 + 1:02}/{day:%m/%Y}"), (), "--day-first"),
        (lambda text: text.encode("utf-16").decode(errors="surrogateescape"), (), "UTF-16"),
        (lambda text: "", (), "is empty"),
        (lambda text: HEADER, (), "no rows"),
        (lambda text: text.replace("size", "price"), (), "More than one column"),
        (lambda text: text.replace("size", ".imp"), ("--draws", 2), "adds '.imp'"),
        (lambda text: ",".join(f"c{k}" for k in range(6000)), (), "over the limit of 5,000"),
        (str, ("--out", "in.csv"), "is an input"),
        (str, ("--out", "out.docx"), "End it in"),
        (str, ("--model", "mnist"), "not of a table"),
        (str, ("--with-original",), "Add --draws"),
        (str, ("--bounds", "size"), "COLUMN=LOW:HIGH"),
        (str, ("--invert-mask",), "does not go with --table"),
    ],
)
def test_mistakes_name_their_cause_and_change_nothing(run, clean, spoil, words, message):
    Path("in.csv").write_bytes(content := spoil(clean).encode(errors="surrogateescape"))
    assert message in run("impute", "--table", "in.csv", *words, fails=True)
    assert [path.read_bytes() for path in Path().iterdir()] == [content]
