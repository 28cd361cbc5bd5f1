import csv
import io
import random

import pytest

pytestmark = [pytest.mark.filterwarnings("error::UserWarning")]


def with_notes(separator, second, fifth, position=2):
    rows = [["user", "item"], *([f"u{row}", f"i{row}"] for row in range(6))]
    for row, note in zip(rows, ["note", "ok", second, "ok", "ok", fifth, "ok"], strict=True):
        row.insert(position, note)
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(
    ("separator", "fifth"), [("\t", '9" tall'), ("\t", 'tall 9"'), (",", '9" tall'), (";", '"Hot')]
)
def test_stray_quotes_that_swallow_rows_are_refused(read, separator, fifth, position):
    content = with_notes(separator, '"Boils fast', fifth, position)
    with pytest.raises(ValueError, match=r"line 3 closes in line 6.*quoting=False \(--quoting"):
        read(content)
    for plain in (False, csv.QUOTE_NONE):
        assert read(content, quoting=plain).pairs.tolist() == [[row, row] for row in range(6)]


def test_valid_csv_that_may_swallow_rows_is_refused(read):
    content = with_notes(",", '"Boils fast', 'tall 9"')
    with pytest.raises(ValueError, match=r"line 3 closes in line 6.*quoting=False.*quoting=True"):
        read(content)
    for enclosing in (True, csv.QUOTE_MINIMAL):
        assert len(read(content, quoting=enclosing).pairs) == 3


@pytest.mark.parametrize(
    "content",
    [
        'user,item,note\nann,milk,"Boils\nbob2,tea,tall 9"\n',
        'user,note,item\nann,"Boils,milk\nbob2,tall 9",tea\n',
        'note,user,item\n"Boils,ann,milk\ntall 9",bob2,tea\n',
        'user, item, note\nann, milk, "Boils\nbob2, tea, tall 9"\n',
        'user,item,note,size\nann,milk,"Boils\nbob2,tea,9" tall\n',
    ],
)
def test_a_stray_quote_that_closes_in_the_next_row_is_refused(read, content):
    with pytest.raises(ValueError, match=r"quoting=False.*quoting=True"):
        read(content)
    assert read(content, quoting=False).item_ids.tolist() == ["tea", "milk"]


def test_stray_quotes_are_found_between_any_whitespace(read):
    with pytest.raises(ValueError, match="line 3 closes in line 6"):
        read(with_notes("\t", '"Boils', '9"tall'), separator=r"\s+")


def test_a_quote_that_never_closes_names_its_line(read):
    with pytest.raises(ValueError, match=r"line 4 has an unclosed quote.*quoting=False"):
        read("Title\n" + with_notes("\t", '"Boils fast', "ok"))


def test_quotes_that_shift_the_ids_within_a_line_are_refused(read):
    content = 'note\tsize\tuser\titem\tstars\n"Boils\t9"\tann\tpot\t5\n'
    with pytest.raises(ValueError, match=r"line 2 has too few values.*quoting=False"):
        read(content)
    assert read(content, quoting=False).user_ids.tolist() == ["ann"]


def test_quotes_that_lose_nothing_pass(read):
    assert len(read(with_notes("\t", '"Boils" fast', '9" tall')).pairs) == 6
    assert len(read(with_notes(",", '"Boils\nvery "fast" too"', '"a\nb"  ')).pairs) == 6
    assert len(read('user,item,note,size\n1,2,"Boils,9"\n').pairs) == 1
    assert len(read('user,item,note\n1,2,"Good\nFresh, cheap, tasty"\n').pairs) == 1


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("position", range(4))
def test_properly_quoted_reviews_load_in_silence(read, position, separator, quoting):
    pieces = ["good", ", ", "; ", " so ", "\n", "\r\n\r\n", '"', '9" tall']
    choose = random.Random(0).choices
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    pairs = [[number, number // 2] for number in range(300)]
    for row in [["user", "item", "stars"], *([*pair, 5] for pair in pairs)]:
        row.insert(position, "".join(choose(pieces, k=12)) if text.tell() else "review")
        writer.writerow(row)
    assert read(text.getvalue()).pairs.tolist() == pairs


def test_quotes_in_an_id_do_not_hide_a_stray_one(read):
    content = with_notes("\t", '"Boils fast', '9" tall').replace("i1", '"Big" pot')
    with pytest.raises(ValueError, match="line 3 closes in line 6"):
        read(content)
