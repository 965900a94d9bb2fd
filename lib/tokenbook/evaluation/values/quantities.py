"""Find the quantities in English or Chinese text: each number, with its sign and its unit."""

import re
import unicodedata
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import takewhile

from tokenbook.evaluation.values.matching import COMMON_WORDS, Value, ascii_lower, blank
from tokenbook.evaluation.values.numerals import (
    GAP,
    HAN_DIGITS,
    HAN_SCALES,
    LETTER,
    Number,
    any_of,
    chinese_value,
    read_number,
)
from tokenbook.evaluation.values.units import CURRENCIES, UNITS, Unit, units_of

_MONEY = {unit.dimension for units in CURRENCIES.values() for unit in units}
_SHORT_SCALES = {"k": 3, "m": 6, "mm": 6, "mn": 6, "mil": 6, "mln": 6, "b": 9, "bn": 9, "bln": 9}
_SHORT_SCALES |= {"t": 12, "tn": 12, "trn": 12, "grand": 3, "mill": 6}
_MULTIPLES: dict[str, float] = {"halved": 0.5, "减半": 0.5, "once": 1}
_MULTIPLES |= dict.fromkeys(["twice", "double", "doubled", "翻倍", "翻番", "双倍"], 2)
_MULTIPLES |= {"thrice": 3, "triple": 3, "tripled": 3, "quadruple": 4, "quadrupled": 4}
_EVERY = {"hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month"}
_EVERY |= {"yearly": "year", "annually": "year", "annual": "year", "per annum": "year"}
_EVERY |= {"quarterly": "个季度"}
_CLASSIFIERS = (
    "个個位名人件项項条條份家只台辆本张張间套座层页章节款期届号种类笔例处所篇首部口头匹枚颗级点"
    "棵株架艘栋幢场门封把根幅顿趟轮队"
)
_CONTAINERS = "箱瓶盒包袋杯片粒桶罐支股户批组双对打卷册尺寸"

_SIGN = r"(?:(?<![a-z\d%)\0-])-|(?:minus|negative)\s|[负負]的?|零下)"
_SYMBOLS = [s.lower() for s in CURRENCIES if not s.islower() and s not in "元圆圓块塊角毛円"]
_PREFIX = re.compile(
    rf"(?P<sign>{_SIGN})?(?:(?P<currency>{any_of(_SYMBOLS)}|[₠-⃀]) ?(?P<late_sign>-)?\$?)?"
)
_START = re.compile(
    rf"(?<!{LETTER})[a-z]|[-.\d$¢-¥฿₠-⃀¼-¾⅐-ↂ①-⑳{HAN_DIGITS}{HAN_SCALES}半几幾数數上负負翻双减人港新]"
)
_UNIT_NAMES = any_of(UNITS).replace(r"\ ", r"[\s-]")
_UNIT = re.compile(
    rf"\)?(?:{GAP}(?:(?:more|full(?!-time)|extra|additional|further|consecutive|whole){GAP})?)?"
    rf"(?P<unit>{_UNIT_NAMES})(?!(?<=[a-z$€£¥])[\d²³])"
)
_OF_A = re.compile(rf"(?:{GAP}of)?{GAP}an?(?={GAP})|{GAP}of(?={GAP})")
_SHORT_SCALE = re.compile(rf" ?(?P<scale>{any_of(_SHORT_SCALES)})(?![\d²³/])")
_CLASSIFIER = re.compile(rf" ?(?:[{_CLASSIFIERS}]|(?P<container>[{_CONTAINERS}]))")
_OTHER_HAN = re.compile("(?![的了是为在和与及或到至时后前以等左吗吧])[\u4e00-\u9fff]")
_NEXT_WORDS = re.compile(r"(?:[ -][a-z]+(?![\w'])){1,3}")
_NOT_A_NOUN = re.compile(
    r"[a-z]+(?:[^e]ed|ly)|are|were|be|has|have|had|will|would|shall|should|must|than|out|over|up"
    r"|plus|minus|less|into|between|through|during|again|here|says|means|remains|applies|equals"
)
_PLURAL = re.compile(r" (?:[a-z]{3,}s|people)\b")
_SUFFIX = re.compile(rf"{LETTER}+[²³]?")
_PER = re.compile(
    rf"(?:\s(?:per|an?|each|every)\s| ?/ ?|每)(?P<unit>{_UNIT_NAMES})|\s(?P<every>{any_of(_EVERY)})"
)
_PER_BEFORE = re.compile(
    rf"每(?P<unit>{_UNIT_NAMES})[^\W\d]{{0,5}} ?$|(?P<every>{any_of(_EVERY)}) [a-z]+ (?:of|is) $"
)
_FREQUENCY = re.compile(
    rf"(?<![a-z])(?P<every>{any_of(_EVERY)})|(?:(?:per|each|every)\s|每)(?P<unit>{_UNIT_NAMES})"
)
_MULTIPLE = re.compile(rf"{any_of(_MULTIPLES)}(?!(?<=once)(?!\s(?:a|per|every)\s))")
_DISCOUNT = re.compile("[一二三四五六七八九]{2}折|[1-9]{2}折")
_FOLD = re.compile(rf"[a-z]{{3,9}}(?=fold(?!{LETTER}))")
_ONE = re.compile(  # words that are a quantity only before a unit
    r"a few|several|a couple of|[几幾数數]|(?P<half>半)(?:[个個](?=[天年]))?"
    rf"|(?P<one>an?(?={GAP}(?!second|time|min\b|bit|yard|foot|degree|night|[a-z]{{1,2}}\b)))"
)
_HALF_MORE = re.compile(rf"{GAP}and{GAP}a{GAP}half|半(?![个個])")
_HALF_BETWEEN = re.compile(f"[个個]半(?={_UNIT_NAMES})")
_TENTHS = re.compile(
    "(?<=[块塊元米成])[一二三四五六七八九1-9]"
    rf"(?![\d.,{HAN_SCALES}{_CLASSIFIERS}{_CONTAINERS}]|{_UNIT_NAMES})"
)
_RANGE = re.compile(r" ?(?:[-~—到至或]|\s?to\s|\s?or\s|\() ?")
_JOINED = re.compile(r" ?(?:and |[零又])?")
_IDIOM = re.compile(  # number words in their other senses
    r"(?:(?:no|the|this|that|which|any|each|every|some)\s|no-)one\b(?![\s-](?:hundred|thousand"
    r"|[a-z]+illion|percent|day|week|month|year|hour))"
    r"|one(?=\s(?:another|can|could|may|might|must|should|would)\b|'s|-(?:off|way|sided))"
    r"|one(?=\sof\s(?!(?:the\s)?(?:\d|two|three|four|five|six|seven|eight|nine|ten\b)))"
    r"|(?:at\s)first\b|(?:first|second|third)(?=,|\sof\sall)|(?:a\s)?third[\s-]part(?:y|ies)"
    r"|double-|第三[方者人]|十分(?![钟鐘之])|[万萬]一(?![千百十])|千万(?=[不别要])|一一|百分比"
    r"|一[点點](?![一二三四五六七八九零])|一[种類类度]|一次性|一方面|[参參][与與加考]|大[陆陸]|[陆陸][续續地]"
    r"|[这那每另哪同唯统之何]一(?![十百千万])|[上下]半年|队伍|收拾"
    rf"|[是下上]一(?=[个個位名条项](?![半多]))(?!{_UNIT_NAMES})"
)
_LABEL = re.compile(
    r"(?:第|#|no\.|clause|section|article|page|chapter|item|step|table|version|room) ?$"
)


@dataclass
class _Quantity:
    start: int
    end: int
    size: Fraction | None
    kind: str
    scale: int
    units: list[Unit] = field(default_factory=list)
    nouns: frozenset[Hashable] = frozenset()
    per: Unit | None = None


def find_quantities(text: str) -> list[Value]:
    """Every quantity of a normalized text. One that cannot be read equals only its own words."""
    found: list[_Quantity] = []
    lower = ascii_lower(text)
    for quantity in _scan(text, lower):
        if not (found and _combine(found[-1], quantity, lower)):
            found.append(quantity)
    rates = {quantity.per for quantity in found}
    values = [_to_value(quantity, lower) for quantity in found]
    for rate in _FREQUENCY.finditer(blank(lower, values)):  # "paid monthly"
        if (unit := _period(rate)).dimension in ("time", "month") and unit not in rates:
            values.append(Value(*rate.span(), (("every", unit),)))
    return values


def _scan(text: str, lower: str) -> Iterator[_Quantity]:
    idioms = {i for found in _IDIOM.finditer(lower) for i in range(*found.span())}
    position = 0
    while start := _START.search(lower, position):
        at = start.start()
        quantity = None if at in idioms else _read_quantity(text, lower, at)
        position = quantity.end if quantity else at + 1
        if quantity:
            yield quantity


def _read_quantity(text: str, lower: str, start: int) -> _Quantity | None:
    """The quantity that starts at `start`, if one does."""
    prefix = _PREFIX.match(lower, start)
    assert prefix, "all its parts are optional"
    if not (number := _read_amount(text, lower, prefix.end())):
        return None
    found = _Quantity(start, number.end, number.size, number.kind, number.scale)
    if _LABEL.search(lower, max(start - 9, 0), start) and not prefix["currency"]:
        found.kind = "ordinal"
    if found.kind == "ordinal":
        return found
    if symbol := prefix["currency"]:
        found.units = UNITS.get(symbol) or [Unit(symbol, Fraction(1))]
    if lower[start : number.end] in _MULTIPLES:
        found.units = UNITS["times"]
    else:
        _read_unit(found, text, lower)
    if found.end == start + 1 and _OTHER_HAN.match(lower, start):
        following = lower[found.end : found.end + 1]
        if lower[start] not in "二两三四五六七八九十" and following.isalpha():
            return None  # as in 一般, 零售 and 百度
        if _OTHER_HAN.match(lower, found.end):  # 四川 holds no number, but 四担 does
            found.kind = "word"
    if found.size is not None and (prefix["sign"] or prefix["late_sign"]):
        found.size = -found.size
    elif found.size is not None and lower.startswith(" below zero", found.end):
        found.size, found.end = -found.size, found.end + len(" below zero")
    if found.units:
        _read_rate(found, lower)
    return found


def _read_amount(text: str, lower: str, start: int) -> Number | None:
    if lower.startswith(("一半", "半数"), start):
        return Number(Fraction(1, 2), start + 2, "fraction")
    if lower.startswith("a pair of", start):
        return Number(Fraction(2), start + len("a pair of"))
    if word := _MULTIPLE.match(lower, start):
        return Number(Fraction(_MULTIPLES[word[0]]), word.end())
    if word := _DISCOUNT.match(lower, start):  # 八五折 is 8.5折
        return Number(chinese_value(f"{word[0][0]}点{word[0][1]}"), start + 2)
    if word := _FOLD.match(lower, start):
        number = read_number(word[0], 0)
        return number and number._replace(end=word.end())
    if number := read_number(lower, start):
        return number
    if (word := _ONE.match(lower, start)) and (unit := _UNIT.match(lower, word.end())):
        size = Fraction(1) if word["one"] else Fraction(1, 2) if word["half"] else None
        return Number(size, word.end()) if units_of(text[slice(*unit.span("unit"))]) else None
    if re.match("[⅐-ↂ①-⑳]", lower[start : start + 1]):
        return Number(Fraction(unicodedata.numeric(lower[start])), start + 1, "ordinal")
    return None


def _read_unit(found: _Quantity, text: str, lower: str) -> None:
    """Read what follows a number: a short scale such as "bn", and a unit or a noun."""
    in_digits = lower[found.end - 1].isdigit()
    if found.size is not None and (short := _SHORT_SCALE.match(lower, found.end)):
        written = text[slice(*short.span())]
        counts = _UNIT.match(lower, short.end()) or _PLURAL.match(lower, short.end())
        sure = written in ("K", "M", "B", " k", "k") or (written == "m" and counts)  # 5m is metres
        if found.units or sure or (len(short["scale"]) > 1 and short["scale"] != "mm"):
            found.scale = 10 ** _SHORT_SCALES[short["scale"]]
            found.size, found.end = found.size * found.scale, short.end()
    after = found.end
    if (found.kind == "fraction" or found.size is None) and (of := _OF_A.match(lower, after)):
        after = of.end()  # "half an hour", and "millions of dollars"
    elif found.size and (half := _HALF_BETWEEN.match(lower, after)):  # 一个半月
        found.size, after = found.size + Fraction(1, 2), half.end()
    unit = _UNIT.match(lower, after)
    units = units_of(text[slice(*unit.span("unit"))]) if unit else []
    if found.units:  # "$5 CAD" is in Canadian dollars, but "a $5 day pass" has no days
        if unit and units and units[0].dimension in _MONEY:
            same = [each for each in units if each in found.units]
            found.units, found.end = same or units, unit.end()
        return
    is_year = found.size is not None and re.fullmatch(
        r"(?:1[5-9]|2[01])\d\d|[一二][〇零八九][〇零一二三四五六七八九]{2}",
        lower[found.start : found.end],
    )
    if unit and is_year and unit["unit"] in ("年", "s"):
        found.end, found.size = unit.end(), found.size if unit["unit"] == "年" else None  # 1990s
    elif unit and units:
        found.units, found.end = units, unit.end()
        if found.size and (half := _HALF_MORE.match(lower, found.end)):
            found.size, found.end = found.size + Fraction(1, 2), half.end()
        elif found.size and (tenths := _TENTHS.match(lower, found.end)):  # 三块五 is 3.5
            found.size += Fraction(chinese_value(tenths[0]) or 0, 10)
            found.end = tenths.end()
    elif in_digits and (suffix := _SUFFIX.match(lower, found.end)):  # a unit that is not listed
        found.units, found.end = [Unit(suffix[0], Fraction(1))], suffix.end()
    elif not is_year:
        _read_nouns(found, text)


def _read_nouns(found: _Quantity, text: str) -> None:
    """Read what is counted. It may be a unit that is not listed, so it must agree too."""
    nouns: list[str] = []
    if classifier := _CLASSIFIER.match(text, found.end):
        nouns, found.end = list(classifier["container"] or ""), classifier.end()
    elif text[found.end - 1].isdigit() and _OTHER_HAN.match(text, found.end):
        nouns = [text[found.end]]
    elif words := _NEXT_WORDS.match(text, found.end):
        nouns = list(takewhile(_may_be_noun, re.findall("[a-z]+", words[0])))
        found.end += len(nouns[0]) + 1 if nouns else 0
    if nouns or classifier:
        found.units = [Unit("count", Fraction(1))]
        found.nouns = frozenset(re.sub("(?<=..)(?:ies|e?s|[ey])$", "", noun) for noun in nouns)


def _may_be_noun(word: str) -> bool:
    return not (word in COMMON_WORDS or _NOT_A_NOUN.fullmatch(word) or read_number(word, 0))


def _read_rate(found: _Quantity, lower: str) -> None:
    """Read the "a day" of "$40 a day", or the 每天 before it."""
    after = _PER.match(lower, found.end)
    rate = after or _PER_BEFORE.search(lower, max(found.start - 24, 0), found.start)
    if rate:
        found.per, found.end = _period(rate), after.end() if after else found.end


def _period(rate: re.Match[str]) -> Unit:
    return UNITS[re.sub(r"[\s-]", " ", rate["unit"] or _EVERY[rate["every"]])][0]


def _combine(first: _Quantity, second: _Quantity, lower: str) -> bool:
    """Whether `second` was added to `first`, as in "2 hours 30 minutes".

    If the two are the ends of a range, they stay apart, and share their unit and scale.
    """
    between = lower[first.end : second.start]
    if first.size is None or second.size is None or {"ordinal", "word"} & {first.kind, second.kind}:
        return False
    if first.units and second.units and _JOINED.fullmatch(between):
        for large in first.units:
            for unit in (unit for unit in second.units if unit.dimension == large.dimension):
                if 0 < (part := second.size * unit.size / large.size) < 1 and unit != large:
                    first.size += part if first.size >= 0 else -part
                    first.units, first.end, first.per = [large], second.end, second.per
                    return True
    spans = between == " and " and lower.endswith("between ", 0, first.start)
    is_year = re.fullmatch(r"(?:19|20)\d\d", lower[first.start : first.end])
    if (spans or _RANGE.fullmatch(between)) and not is_year:
        bare = not first.units or lower[first.end - 1].isdigit()
        if bare and first.scale == 1 and first.size < 100 * second.size / second.scale:
            first.size *= second.scale
        if not first.units:
            first.units, first.nouns, first.per = second.units, second.nouns, second.per
        elif not second.units and first.units[0].dimension in _MONEY and between != " (":
            second.units = first.units
    return False


def _to_value(found: _Quantity, lower: str) -> Value:
    size, written = found.size, lower[found.start : found.end]
    words: Hashable = ("words", " ".join(written.split()))
    meanings: list[Hashable] = []
    implies: list[Hashable] = []
    if re.fullmatch(r"\d+(?:,\d\d?|(?: \d{3})+)", written):  # it may be a row of a table
        implies += [("number", Fraction(part)) for part in re.split("[, ]", written[:99]) if part]
    next_character = "before", size, lower[found.end : found.end + 1]
    if size is None or found.kind == "word":
        meanings.append(words if size is None else next_character)
    elif found.kind == "over":
        meanings += [("over", u.dimension, size * u.size) for u in found.units] or [("over", size)]
    else:
        if found.per:
            implies.append(("every", found.per))
        if _OTHER_HAN.match(lower, found.end) and written.isdigit():
            meanings.append(next_character)
        for dimension, factor in found.units:
            meanings.append((dimension, size * factor))
            if found.per and dimension in ("length", "data") and found.per.dimension == "time":
                implies.append(meanings.pop())  # a speed is more than a distance
                meanings.append((f"{dimension}/time", size * factor / found.per.size))
                found.per = None
        if not found.units:  # a bare 5 may stand for $5, but "half" does not for $0.50
            meanings.append(("number" if found.kind == "plain" else "count", size))
            implies.append(("count", size))
        if found.kind == "fraction" and (not found.units or found.units[0].dimension == "count"):
            meanings.append(("share", size))
        implies.append(("number", size))
    details = found.nouns, frozenset([found.per] if found.per else [])
    return Value(found.start, found.end, tuple(meanings), tuple(implies), details)
