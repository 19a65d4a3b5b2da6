import gzip

import pandas as pd
import pytest

from vlm_audit.errors import AuditError
from vlm_audit.sources.tables import read_table

CLEAN = "case_id,site,score\n007,Zürich,0.9\n8,NA,\n"


def read(path, **settings):
    table = read_table(path, ["case_id", "score"], **settings)
    scores = table.numbers(table.text("score"), large=True).fillna(-1)
    return [column.tolist() for column in (table.text("case_id"), table.text("site"), scores)]


EXPECTED = [["007", "8"], ["Zürich", "NA"], [0.9, -1]]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "Export, March, ward 3, all\n\n" + CLEAN.replace("\n", "\n,,\n"),
        ' Case ID , SITE,Score,\n007 , "Zürich",0.9,\n8,NA',
        CLEAN.replace("8,", "case_id,site,score\n8,"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read(tmp_path / "t.csv") == EXPECTED


def test_other_containers(tmp_path):
    frame = pd.DataFrame({"case_id": ["007", "8"], "site": ["Zürich", "NA"], "score": [0.9, None]})
    frame.set_index("case_id").to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t [1].csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"About": ["notes"]}).to_excel(workbook, sheet_name="Notes")
        frame.to_excel(workbook, sheet_name="Data", startrow=2, index=False)
    assert [read(path) for path in tmp_path.iterdir()] == [EXPECTED] * 3


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_not_guessed(tmp_path, encoding):
    (tmp_path / "t.csv").write_bytes(CLEAN.encode(encoding))
    with pytest.raises(AuditError, match="`encoding`"):
        read(tmp_path / "t.csv")
    assert read(tmp_path / "t.csv", encoding=encoding) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.csv", CLEAN.replace("0.9", "0,9"), "row 2: 4 values under 3 headings"),
        ("t.csv", CLEAN.replace("Zü", '"Zü'), "row 2: a quotation mark"),
        ("t.csv", CLEAN.replace("0.9", "high"), 'row 2: score "high" is not a number'),
        ("t.csv", CLEAN.replace("0.9", '"1,234"'), "could be thousands or a decimal"),
        ("t.csv", CLEAN.replace("site", "Score"), '2 columns named "score"'),
        ("t.csv", "", "no rows"),
        ("t.xlsx", CLEAN, "cannot be read"),
        ("t.parquet", CLEAN, "cannot be read"),
    ],
)
def test_an_unclear_file_names_the_cause(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    with pytest.raises(AuditError, match=expected):
        read(tmp_path / name)


@pytest.mark.parametrize("number", ["1,250.5", "1.250,5", "1\u00a0250,5", "1'250.5", "1250,5"])
def test_thousands_marks_that_are_clear_are_read(tmp_path, number):
    (tmp_path / "t.csv").write_text(CLEAN.replace("0.9", f'"{number}"'))
    assert read(tmp_path / "t.csv")[2] == [1250.5, -1]
