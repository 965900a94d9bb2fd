"""Parse one number, in digits, English words or Chinese numerals, from lower-case text."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Literal, NamedTuple


class Number(NamedTuple):
    """A number, and where it ends. A size of None means that it is vague or malformed."""

    size: Fraction | None
    end: int
    kind: Literal["plain", "fraction", "ordinal", "over"] = "plain"
    scale: int = 1
    """The "million" of "5 to 10 million", which the 5 shares."""


def any_of(words: Iterable[str]) -> str:
    """A pattern for one of `words`, the longest first, that ends where an English word does."""
    ordered = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return rf"(?:{ordered})(?!(?<=[a-z]){LETTER})"


def _numbered(words: str, start: int, step: int = 1) -> dict[str, int]:
    return {word: start + step * i for i, word in enumerate(words.split())}


LETTER, GAP = "[a-zà-öø-ÿ]", r"(?:[\s*]{1,9}|-)"
_ONES = _numbered("one two three four five six seven eight nine", 1)
_TENS = _numbered("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10)
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_CARDINALS = {"zero": 0} | _ONES | _numbered(_TEENS, 10) | _TENS
_FIRSTS = _numbered("first second third fourth fifth sixth seventh eighth ninth", 1)
_ORDINALS = _FIRSTS | {
    word.replace("ty", "tie").replace("lve", "lf") + "th": n
    for word, n in _CARDINALS.items()
    if n > 9
}
_SCALES = {"dozen": 12, "hundred": 100, "lakh": 10**5, "crore": 10**7} | {
    word: 1000**power
    for word, power in _numbered("thousand million billion trillion quadrillion", 1).items()
}
_PARTS = {"half": 2, "halve": 2, "quarter": 4} | {w: n for w, n in _ORDINALS.items() if n > 2}
_PARTS |= {f"{word}th": n for word, n in _SCALES.items()}
_PARTS |= {f"{word}s": n for word, n in _PARTS.items()}

_DIGITS = (
    r"(?:\d{1,3}(?:[,，'_ ]\d{3}(?!\d))+|\d\d?(?:,\d\d)+,\d{3}(?!\d)|\d+)(?:\.\d+)?"
    r"|(?<![a-z\d.])\.\d+"
)
_VULGAR, _SUPERSCRIPTS = "[¼-¾⅐-⅞]", str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_POWER = r"\^-?\d{1,3}|⁻?[⁰¹²³⁴-⁹]{1,3}"
_IN_DIGITS = re.compile(
    r"(?P<european>\d{1,3}(?:[. ]\d{3})+,\d\d?(?!\d))"
    r"|(?P<unclear>\d+(?:[.:/]\d+){2,}|\d+:\d+|(?<!,)\d+,\d\d?(?!,?\d))"  # 1.2.3, 3:1 and 1,5
    r"|(?:(?P<whole>\d{1,3})(?: and |[ -]))?(?P<top>\d{1,9})"
    r"[/⁄](?P<bottom>0{0,9}[1-9]\d{0,8})(?!,?\d)"
    rf"|(?P<before>\d{{0,9}}) ?(?P<vulgar>{_VULGAR})"
    rf"|(?:(?P<factor>{_DIGITS}) ?[×x*] ?)?10(?P<power>{_POWER})"
    rf"|(?P<digits>{_DIGITS})(?:e(?P<exponent>[-+]?\d{{1,3}})(?![\da-z]))?"
    r"(?P<ordinal>(?:st|nd|rd|th)(?![a-z]))?"
)
_UNDER_100 = re.compile(
    rf"(?:(?P<tens>{any_of(_TENS)}){GAP}"
    rf"(?={any_of(_ONES | _FIRSTS)}))?(?P<word>{any_of(_CARDINALS | _ORDINALS)})"
)
_POINT = re.compile(rf"{GAP}?point((?:{GAP}{any_of(['zero', 'oh', *_ONES])})+)")
_FRACTION = re.compile(
    rf"(?:(?P<top>{any_of(['a', 'an', *(w for w in _CARDINALS if w not in _TENS)])}){GAP}"
    rf"|(?=half|quarter{GAP}(?:of{GAP})?(?:an?|million)\s))"
    rf"(?P<part>{any_of(_PARTS)})(?!{GAP}part(?:y|ies))"
    r"(?!(?:(?<=dth)|(?<=ionth))(?!\sof))"  # "two hundredth" is an ordinal
)
_AND = re.compile(rf"{GAP}and{GAP}")
_SCALE = re.compile(
    rf"(?:{GAP}(?:of{GAP})?a)?{GAP}?(?P<scale>{'|'.join(_SCALES)})(?P<ending>s|th)?(?!{LETTER})"
)
_JOIN = re.compile(rf",?{GAP}(?:and{GAP})?")
_ARTICLE = re.compile(rf"a(?={GAP}{any_of(_SCALES)})|(?={any_of(_SCALES)})")
_VAGUE = re.compile(
    rf"(?:(?:a few|several|many|some|a couple(?: of)?|tens of){GAP}(?={'|'.join(_SCALES)})"
    rf"|(?=(?:{'|'.join(_SCALES)})s|[a-z]+illions?\b))"
    rf"(?:(?:{GAP}(?:of{GAP})?)?(?:{'|'.join(_SCALES)}|(?:z|gaz|baz|j|[a-z]+t)illion)s?(?![a-z]))+"
    rf"|{any_of(word[:-1] + 'ies' for word in _TENS)}"
)

HAN_DIGITS = "零〇一二两兩三四五六七八九壹贰貳叁參肆伍陆陸柒捌玖"
HAN_SCALES = "十百千万亿拾佰仟萬億廿卅"
_TO_DIGITS = str.maketrans(
    dict(zip(HAN_DIGITS + "拾佰仟萬億点點", "0012223456789122334566789十百千万亿..", strict=True))
    | {"廿": "2十", "卅": "3十", ",": "", "，": "", " ": ""}
)
_HAN = HAN_DIGITS + HAN_SCALES
_IN_CHINESE = re.compile(
    rf"(?:[数數上](?=[十百千万亿萬億])|[几幾])?(?:(?!百分[点點比])[{_HAN}]"
    rf"|(?:{_DIGITS}) ?(?=[多余餘]?(?!百分[点點比])[{HAN_SCALES}])"
    rf"|(?<=[{HAN_SCALES}零])\d{{1,4}}(?!\d)"
    rf"|(?<=[{_HAN}])[点點](?=[{HAN_DIGITS}])|(?<=[{HAN_SCALES}])[几幾]"
    rf"|(?:(?:{_DIGITS}) ?|(?<=[{_HAN}]))兆(?![瓦字])"  # a million or a trillion, by region
    rf"|(?<=[\d {HAN_SCALES}])[多余餘](?=[{HAN_SCALES}])){{1,40}}"
)
_OVER = re.compile("[多余餘]|(?<=[十百千万])来")
_SECTION = re.compile(r"(?:([\d.]*)千)?(?:([\d.]*)百)?(?:([\d.]*)十)?([\d.]*)")


def read_number(text: str, start: int) -> Number | None:
    """The number that starts at `start`, if one does."""
    number = _chinese_or_english(text, start)
    if number and number.size and text.startswith("分之", number.end):  # 三分之一 is 1/3
        top = _chinese_or_english(text, number.end + 2 + text.startswith(" ", number.end + 2))
        size = top.size / number.size if top and top.size is not None else None
        return Number(size, top.end if top else number.end + 2, "fraction")
    if number and _OVER.match(text, number.end):
        return number._replace(end=number.end + 1, kind="over")
    return number


def _chinese_or_english(text: str, start: int) -> Number | None:
    if found := _IN_CHINESE.match(text, start):
        numeral = found[0]
        if len(numeral) > 1 and re.match("千[克米瓦卡]", text[found.end() - 1 : found.end() + 1]):
            numeral = numeral if "万" in numeral or "萬" in numeral else numeral[:-1]
        exact = re.sub("[多余餘]", "", numeral)
        scale = re.search("(?<=.)[百千]?[万亿萬億]*$", exact)
        return Number(
            chinese_value(exact),
            start + len(numeral),
            "plain" if exact == numeral else "over",
            int(chinese_value("1" + scale[0]) or 1) if scale else 1,
        )
    if found := _VAGUE.match(text, start):
        return Number(None, found.end())
    number = _read_english(text, start)
    if not number or number.kind != "plain" or not text[start].isalpha():
        return number
    # Two numbers in a row are a year, as in "nineteen eighty-four", or else unclear.
    pair = re.compile(rf"{GAP}(oh{GAP})?").match(text, number.end)
    other = pair and _UNDER_100.match(text, pair.end())
    if (
        not other
        or other["word"] in _ORDINALS
        or re.match("-[a-z]", text[other.end() : other.end() + 2])
    ):
        return number
    is_year = number.size in (17, 18, 19, 20) and (_under_100(other) > 9 or (pair and pair[1]))
    year = 100 * number.size + _under_100(other) if is_year and number.size else None
    return Number(year, other.end())


def chinese_value(numeral: str) -> Fraction | None:
    """The value of 一千二百五十, 1.2万 or 二〇二四. None for 十几 or 三四百, which are vague."""
    whole = re.split("[点點]", numeral)[0]
    guess = re.search(f"[{HAN_DIGITS[2:]}]{{2}}", whole)  # 三四 is "three or four"
    if guess and (len(whole) == 2 or re.search(f"[{HAN_SCALES}]", whole)):
        return None
    try:
        return _han_value(numeral.translate(_TO_DIGITS))
    except (ValueError, ArithmeticError):
        return None


def _han_value(numeral: str) -> Fraction:
    for sign, scale in ("亿", 10**8), ("万", 10**4):
        high, found, low = numeral.rpartition(sign)
        if found:
            rest = _han_value(low) if low else Fraction(0)
            if len(low) == 1 and low.isdigit():  # 一万五 is 15,000
                rest *= scale // 10
            if rest >= scale:
                raise ValueError(numeral)
            return _han_value(high or "1") * scale + rest
    if not (section := _SECTION.fullmatch(numeral)):
        raise ValueError(numeral)
    *counts, last = section.groups()
    pairs = zip(counts, (1000, 100, 10), strict=True)
    places = [(_exact(count or "1"), scale) for count, scale in pairs if count is not None]
    place = places[-1][1] // 10 if places and len(last) == 1 else 1  # 两千五 is 2,500
    return sum((count * scale for count, scale in places), _exact(last or "0") * place)


def _read_english(text: str, start: int, below: float = math.inf) -> Number | None:
    """A number with its scales. After a scale comes a smaller number, which is `below` it."""
    number = _read_unscaled(text, start)
    while number and number.size is not None and (found := _SCALE.match(text, number.end)):
        if number.kind == "ordinal" or (found[0].split()[0] in ("a", "of") and number.size >= 1):
            break  # "the first million", and "5 a million"
        scale = _SCALES[found["scale"]]
        if scale >= below:  # "two hundred [five] thousand", or "a thousand and [two thousand]"
            return number if below == 100 and scale > 100 else None
        size, end = number.size * scale, found.end()
        if found["ending"] == "th":
            return Number(size, end, "ordinal")
        number = Number(size, end, scale=scale * number.scale)
        if point := _POINT.match(text, end):
            number = Number(size + _decimals(point), point.end())
        elif (join := _JOIN.match(text, end)) and (rest := _read_rest(text, join, scale, start)):
            number = rest._replace(size=size + (rest.size or 0), scale=1)
    return number


def _read_rest(text: str, join: re.Match[str], scale: int, start: int) -> Number | None:
    """What is added after a scale. The 30 of "5 million and 30 days" is not."""
    rest = None if _ARTICLE.match(text, join.end()) else _read_english(text, join.end(), scale)
    if not rest or not rest.size or rest.size >= scale:
        return None
    if rest.kind == "fraction" and rest.size < 1:  # "a million and a half"
        return Number(rest.size * scale, rest.end) if "and" in join[0] else None
    in_words = text[start].isalpha() and text[join.end()].isalpha()
    if in_words and not ("," in join[0] and scale < 1000):
        return rest
    return rest if rest.scale > 1 and join[0].isspace() else None


def _read_unscaled(text: str, start: int) -> Number | None:
    """Digits, a fraction, or words for under a hundred."""
    if found := _FRACTION.match(text, start):
        return Number(_fraction(found), found.end(), "fraction")
    if found := _ARTICLE.match(text, start):
        return Number(Fraction(1), found.end())
    if found := _IN_DIGITS.match(text, start):
        number = _from_digits(found)
    elif found := _UNDER_100.match(text, start):
        kind: Literal["plain", "ordinal"] = "ordinal" if found["word"] in _ORDINALS else "plain"
        number = Number(Fraction(_under_100(found)), found.end(), kind)
    elif text.startswith("point", start) and _POINT.match(text, start):
        number = Number(Fraction(0), start)
    else:
        return None
    if number.size is not None and number.kind == "plain":
        if point := _POINT.match(text, number.end):
            return Number(number.size + _decimals(point), point.end())
        if (join := _AND.match(text, number.end)) and (part := _FRACTION.match(text, join.end())):
            return Number(number.size + _fraction(part), part.end())
    return number


def _from_digits(found: re.Match[str]) -> Number:
    if found["unclear"]:
        return Number(None, found.end())
    if found["european"]:
        return Number(_exact(found[0].replace(".", "").replace(",", ".")), found.end())
    if found["top"]:
        size = int(found["whole"] or 0) + Fraction(int(found["top"]), int(found["bottom"]))
        return Number(size, found.end(), "fraction")
    if found["vulgar"]:
        part = Fraction(unicodedata.numeric(found["vulgar"])).limit_denominator(10)
        return Number(int(found["before"] or 0) + part, found.end(), "fraction")
    power = (found["power"] or found["exponent"] or "0").lstrip("^").translate(_SUPERSCRIPTS)
    size = _exact(found["digits"] or found["factor"] or "1") * Fraction(10) ** int(power)
    return Number(size, found.end(), "ordinal" if found["ordinal"] else "plain")


def _exact(digits: str) -> Fraction:
    return Fraction(Decimal(re.sub("[,，'_ ]", "", digits)))


def _under_100(found: re.Match[str]) -> int:
    return _TENS.get(found["tens"], 0) + (_CARDINALS | _ORDINALS)[found["word"]]


def _fraction(found: re.Match[str]) -> Fraction:
    return Fraction(_CARDINALS.get(found["top"], 1), _PARTS[found["part"]])


def _decimals(point: re.Match[str]) -> Fraction:
    return _exact("." + "".join(str(_ONES.get(w, 0)) for w in re.findall("[a-z]+", point[1])))
