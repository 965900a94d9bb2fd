import codecs
import random

import pytest

from tokenbook import TokenbookWarning, read_text
from tokenbook.core import InputError
from tokenbook.data import files, read_corpus

SIMPLIFIED = "今天天气很好，我们一起去公园散步。\n晚上回家以后，他读了一本关于历史的书。\n"
TRADITIONAL = "今天天氣很好，我們一起去公園散步。\n晚上回家以後，他讀了一本關於歷史的書。\n"
JAPANESE = "今日は天気がいいので、公園を散歩しました。\n夜は家で歴史の本を読みます。\n"
FRENCH = (
    "L’été dernier, nous sommes allés à la mer.\nC’était “très” agréable, et ça coûtait 20 €.\n"
)
RUSSIAN = "Сегодня хорошая погода, и мы гуляем в парке.\n"
LEGACY = [
    (SIMPLIFIED, "gb18030"),
    (TRADITIONAL, "big5"),
    (JAPANESE, "shift_jis"),
    (FRENCH, "cp1252"),
    (JAPANESE, "iso2022_jp"),
    ("Le café coûte 50 € à Noël, c'est très cher.\n", "iso8859-15"),
    (RUSSIAN, "cp1251"),
    ("오늘은 날씨가 좋아서 공원에서 산책을 했습니다.", "euc_kr"),
    ("Zażółć gęślą jaźń, powiedział wczoraj mały chłopiec.", "cp1250"),
    ("Zażółć gęślą jaźń, powiedział wczoraj mały chłopiec.", "iso8859-2"),
]


@pytest.fixture
def saved(tmp_path):
    def save(data, name="file.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_files_read_without_a_guess(saved, encoding, newline):
    text = SIMPLIFIED + FRENCH + "🙂"
    assert read_text(saved(text.replace("\n", newline).encode(encoding))) == text


def test_big_endian_utf16(saved):
    assert read_text(saved(codecs.BOM_UTF16_BE + JAPANESE.encode("utf-16-be"))) == JAPANESE


@pytest.mark.parametrize(
    ("text", "encoding"),
    [*LEGACY, (TRADITIONAL, "gb18030"), ("Plain words.\n", "utf-16-le"), (SIMPLIFIED, "utf-16-be")],
)
def test_other_encodings_are_guessed_aloud(saved, text, encoding):
    path = saved(text.replace("\n", "\r\n").encode(encoding))
    with pytest.warns(TokenbookWarning, match="is read as"):
        assert read_text(path) == text
    assert read_text(path, encoding) == text


@pytest.mark.parametrize(
    "text",
    [
        "BMW opens a plant.\n",
        "OTTO: Who goes there?\n",
        "\x1b[31mfailed\x1b[0m\n" * 20,
        "a +AGE- b ~{abcd~}\n",
        '<meta charset="gb2312"> plain\n',
        "# coding: latin-1\nname = 'é中'\n",
        "an earlier loss: \ufffd\n",
    ],
)
def test_utf8_that_looks_like_something_else_is_read_as_it_is(saved, text):
    assert read_text(saved(text.encode())) == text


@pytest.mark.parametrize("text", [SIMPLIFIED, FRENCH, RUSSIAN, JAPANESE])
def test_one_bad_byte_never_turns_utf8_into_another_encoding(saved, text):
    rng, data = random.Random(0), (text * 5).encode()
    for place in rng.sample(range(len(data)), 5):
        line = data[:place].count(b"\n") + 1
        with pytest.raises(InputError, match=f"damaged bytes, first on line {line},"):
            read_text(saved(data[:place] + b"\xff" + data[place:]))


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        (b"%PDF-1.7 all in ASCII", None, "file.txt is a PDF"),
        (b"PK\x03\x04\x14\0", "cp1252", r"binary file \(application/zip"),
        (random.Random(0).randbytes(4000), None, "file.txt is a binary file"),
        (SIMPLIFIED.encode()[:-2], None, "damaged bytes, first on line 2"),
        (b"\xff\xfe\xfd", "utf-8", "not valid utf-8"),
        ((TRADITIONAL * 3 + "€").encode("cp950"), None, "name its encoding with --encoding"),
        (b"abc", "klingon", "no text encoding 'klingon'"),
    ],
    ids=range(7),
)
def test_what_is_not_text_is_refused_by_name(saved, data, encoding, message):
    with pytest.raises(InputError, match=message):
        read_text(saved(data), encoding)


def test_size_limit_holds_for_one_file_and_for_the_sum(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    saved(b"123456", "a.txt"), saved(b"123456", "b.txt")
    with pytest.raises(InputError, match="sum of the files is over the limit"):
        read_corpus([tmp_path])
    with pytest.raises(InputError, match="over the limit"):
        read_text(saved(b"x" * 11))


def test_a_folder_gives_each_text_once_in_order_and_names_what_it_skips(saved, tmp_path):
    for name in "b.txt", "a.md", "deep/诗.txt", ".git/config", "env/pyvenv.cfg", ".hidden":
        saved(name.encode(), name)
    saved(b"\x89PNG\r\n\x1a\n", "photo.png"), saved(b"", "blank.txt")
    with pytest.warns(TokenbookWarning, match="photo.png"):
        corpus = read_corpus([tmp_path, tmp_path / "a.md"])
    assert corpus.documents == ("a.md", "b.txt", "deep/诗.txt")


def test_missing_and_empty_inputs(saved, tmp_path):
    with pytest.raises(InputError, match="no text file"):
        read_corpus([tmp_path])
    with pytest.raises(InputError, match=r"no file or folder .*absent"):
        read_corpus([tmp_path / "absent"])
    with pytest.raises(InputError, match=r"file\.txt is empty"):
        read_corpus([saved(b" \n")])


def test_links_to_folders_are_followed_once_and_last(saved, tmp_path):
    saved(b"own", "docs/z/own.txt"), saved(b"linked", "shelf/linked.txt"), saved(b"no", "out.txt")
    (tmp_path / "docs/a").symlink_to("z")
    (tmp_path / "docs/b").symlink_to("../shelf")
    (tmp_path / "shelf/back").symlink_to("../docs")
    found = files.find_files([tmp_path / "docs"])
    assert list(found) == [tmp_path / "docs/z/own.txt", tmp_path / "docs/b/linked.txt"]
    (tmp_path / "docs/up").symlink_to("..")
    with pytest.warns(TokenbookWarning, match="docs/up is a loop"):
        assert files.find_files([tmp_path / "docs"]) == found


def test_a_name_that_starts_with_a_tilde_and_is_no_home_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~draft.txt").write_text("A draft.")
    assert files.read_text("~draft.txt") == read_corpus(["~draft.txt"]).text == "A draft."
