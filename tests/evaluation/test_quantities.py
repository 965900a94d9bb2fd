"""Quantities are read rightly. The oracle writes numbers out in words, which the library cannot."""

import random

import pytest

from tokenbook.evaluation import is_supported, unsupported

# Each line is one quantity in several spellings, and differs from every other line.
SAME = """
$5 | five dollars | USD 5 | 5美元 | 五美元 | US$5.00 | 500 cents | $5 USD
$5 trillion | $5tn | $5T | 五万亿美元 | 5,000 billion dollars | $5e12
$5k | $5 thousand | five thousand US dollars | 5千美元 | $5,000 | $5 000
$5 million | $5m | $5M | $5 mn | **$5** million | 5m dollars | 500万美元 | $5-million | $5×10^6
$5 billion | $5bn | $5B | 50亿美元 | five thousand million dollars
$1.5 million | one and a half million dollars | a million and a half dollars | 一百五十万美元
$500,000 | half a million dollars | $0.5m | 5 hundred thousand dollars | $5,00,000
$250,000 | a quarter of a million dollars | two hundred and fifty thousand dollars
$1,250 | twelve hundred and fifty dollars | one thousand, two hundred fifty dollars
$50 | fifty dollars | Fifty Dollars | fifty (50) dollars
$5.50 | five dollars and fifty cents | five point five dollars
-$5 | $-5 | minus five dollars | −5 USD | 负五美元
HK$5 | 5港元 | five Hong Kong dollars
C$5 | $5 CAD | 5 Canadian dollars
€1.250,50 | 1,250.50 euros | EUR 1250.5
₹5 lakh | 500,000 rupees
500日元 | 500 yen | JPY 500
3元 | 三元 | 3块钱 | 人民币3元 | 叁元整 | RMB 3
3千元 | 三千元 | 3,000元 | 3 千元 | 叁仟元 | 3k元 | 0.3万元
三块五 | 3.5元 | 三元五角 | 三点五元
一万五千元 | 一万五元 | 1万5千元 | 1.5万元 | 壹萬伍仟圓 | 一点五万元
一万零五元 | 10,005元
两千五百元 | 2500元 | 两千五块
三十多万元 | 30多万元 | 30余万元
三十万元 | 30万元
三个月 | 3个月 | three months | a 3-month | 3 個月
六个月 | 半年 | half a year | six (6) months | 0.5 years
一年半 | 18个月 | a year and a half | 1½ years | 1 1/2 years | 一年零六个月 | 1年6个月
a year | twelve months | 一年
三年 | 3 years | three-year
一个半月 | 1.5 months
三天 | 3 days | 72 hours | 3日
三个工作日 | 3 business days | three working days
三周 | 3 weeks | twenty-one days
90 minutes | an hour and a half | 1 hour 30 minutes | 一个半小时 | 1.5h
half an hour | 半小时 | 半个小时 | 30 min | 三十分钟
百分之九十 | 90% | ninety percent | ninety per cent | 九成 | 百分之90 | nine tenths | ９０％
80% | 百分之八十 | four fifths | 4/5
百分之三点五 | 3.5% | three and a half percent | 35‰
千分之五 | 0.5% | half a percent | zero point five percent
half | 一半 | 50% | ½ | 二分之一
two thirds | two-thirds | 2/3 | 三分之二 | ⅔
a third | 三分之一 | one-third
-3% | negative three percent | 负百分之三
3% | 百分之三
3 percentage points | 三个百分点 | 300 basis points
八五折 | 8.5折 | 85折
八折 | 8折
twice | two times | 2x | 两倍 | twofold | doubled
three times | 三倍 | threefold | 3×
5 km | 五公里 | 5千米 | 5,000 metres | five kilometers | 五千米
5 miles | 5英里 | 5 mi
5 km/h | 5 kph | 每小时5公里 | five kilometres an hour
5 m | five metres | 500 cm
5 m² | 5平方米 | five square meters
5 kg | 五公斤 | 十斤 | 5000 g | 5千克
50 kg | 五十千克
5 mg | 5毫克 | five milligrams
5 GB | 5gb | 5,000 MB | five gigabytes
5 Gb | five gigabits
-5°C | 零下五摄氏度 | minus five degrees Celsius | 5℃ below zero
5°C | 5摄氏度
5°F | five degrees Fahrenheit
$40 a day | $40 per day | $40/day | 每天40美元 | a daily fee of $40
$40 a month | 40美元/月 | $40 monthly
24 tokens | two dozen tokens | twenty-four tokens
24 requests | twenty four requests
5-10 million people | five to ten million people | between 5 million and 10 million people
3到5万元 | 三万元至五万元 | 3-5万元
3 pm | 3:00 PM | 下午三点 | three p.m.
3 am | 凌晨3点
二〇二四年三月五日 | 2024-03-05 | the fifth of March 2024 | March 5 2024
二〇二四年三月十五日 | March fifteenth, 2024
in nineteen eighty-four | 1984年 | 一九八四年
the twenty-first | 21st | 第二十一
"""
ROWS = [line.split(" | ") for line in SAME.strip().splitlines()]


@pytest.mark.parametrize("row", ROWS, ids=[row[0] for row in ROWS])
def test_every_spelling_of_a_quantity_supports_the_others(row):
    assert [(a, b) for a in row for b in row if not is_supported(a, b)] == []


def test_no_other_quantity_supports_it():
    rng = random.Random(0)
    implied = {("5 km", "5 km/h")}  # a speed names a distance
    for row in ROWS:
        others = [o for o in ROWS if o is not row and (row[0], o[0]) not in implied]
        evidence = "; ".join(rng.choice(other) for other in others)
        passed = [answer for answer in row if is_supported(answer, evidence)]
        assert passed == []


@pytest.mark.parametrize(
    ("answer", "evidence", "missing"),
    [
        ("$5 trillion", "$5", ["$5 trillion"]),
        ("$5k", "$5", ["$5k"]),
        ("$5", "$5 trillion or $5k", ["$5"]),
        ("3千元", "3元", ["3千元"]),
        ("六个月", "三个月", ["六个月"]),
        ("百分之九十", "80%", ["百分之九十"]),
        ("fifty dollars", "$1,250", ["fifty dollars"]),
        ("3个月", "三个月", []),
        ("100%", "1 page", ["100%"]),
        ("5 furlongs", "5 miles, or 5 fathoms", ["5 furlongs"]),
        ("5xyz", "5 or 5abc", ["5xyz"]),
        ("$5", "$5 to $10 million", ["$5"]),
        ("$5 million", "$5 million and 30 days", []),
        ("200", "between one hundred and two hundred", []),
        ("thirty", "30 days", []),
        ("sixty days", "upon sixty (60) days' notice", []),
        ("from $5 to $10", "$5–$10", []),
        ("five grand", "$5", ["five grand"]),
        ("5 tsp of salt", "5 tbsp of salt", ["5 tsp"]),
        ("50 kronor", "$50", ["50 kronor"]),
        ("3 employees", "three full-time employees", []),
        ("paid weekly", "paid monthly", ["weekly"]),
        ("paid monthly, at 9am", "$5 a month, from 09:00", []),
        ("3兆元", "3元", ["3兆元"]),
        ("期限是一个月。", "期限是三个月。", ["一个月"]),
        ("One of the 5 pumps", "Two of the 5 pumps", ["One"]),
        ("the three thousandth", "3000th", []),
        ("5担", "五担", []),
        ("two five-year terms", "2 terms of 5 years", []),
        ("4", "他在四川", ["4"]),
        ("30", "id,1250,30", []),
        ("No one knows which one of them is a third party.", "", []),
        ("这是一个十分一般的问题，万一不对，千万别急。", "", []),
    ],
)
def test_what_is_reported(answer, evidence, missing):
    assert unsupported(answer, evidence) == missing


@pytest.mark.parametrize(
    "vague",
    [
        *["hundreds of dollars", "several thousand", "a few days", "$5 zillion", "five fifty"],
        *[
            "tens of millions",
            "1,5 kg",
            "十几个",
            "几百元",
            "数千人",
            "三四天",
            "三四百元",
            "上万元",
        ],
    ],
)
def test_what_cannot_be_read_is_reported_unless_it_is_quoted(vague):
    assert not is_supported(vague, "$100, $5, 1,000, 3 days, 4天, 10个, 5 kg, 1, 50, 400元, 1万元")
    assert is_supported(vague, f"so: {vague}.")


SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen"""
TENS = "- - twenty thirty forty fifty sixty seventy eighty ninety"


def in_english(n, joint):
    for size, name in (12, "trillion"), (9, "billion"), (6, "million"), (3, "thousand"), (2, ""):
        high, low = divmod(n, 10**size)
        if high:
            head = f"{in_english(high, joint)} {name or 'hundred'}"
            return f"{head}{joint if low < 100 else ' '}{in_english(low, joint)}" if low else head
    if n < 20:
        return SMALL.split()[n]
    return TENS.split()[n // 10] + (f"-{SMALL.split()[n % 10]}" if n % 10 else "")


def in_chinese(n, digits="零一二三四五六七八九", places="十百千万亿"):
    for size, name in zip((8, 4, 3, 2, 1), reversed(places), strict=True):
        high, low = divmod(n, 10**size)
        if high:
            zero = digits[0] if low < 10 ** (size - 1) else ""
            tail = zero + in_chinese(low, digits, places) if low else ""
            return in_chinese(high, digits, places) + name + tail
    return digits[n]


WRITERS = [
    lambda n: f"It costs {n:,} yuan in all.",
    lambda n: f"It costs {in_english(n, ' ')} yuan in all.",
    lambda n: f"{in_english(n, ' and ').capitalize()} yuan, or so.",
    lambda n: f"费用为{in_chinese(n)}元，含税。",
    lambda n: f"费用为{in_chinese(n, '零壹贰叁肆伍陆柒捌玖', '拾佰仟万亿')}元整。",
    lambda n: f"费用为{n // 10**4}.{n % 10**4:04}万元。",
]


def test_numbers_in_words_are_supported_exactly_when_they_are_equal():
    rng = random.Random(0)
    for _ in range(1000):
        n = int("".join(rng.choices("000000123456789", k=rng.randint(1, 14))))
        near = rng.choice([n * 10, n // 10, n + 10 ** rng.randrange(12), n % 1000, n // 10**4])
        answer, write = rng.choice(WRITERS)(n), rng.choice(WRITERS)
        assert is_supported(answer, write(n)), (answer, write(n))
        assert is_supported(answer, write(near)) == (near == n), (answer, write(near))


def test_any_jumble_of_number_words_is_read_without_error_and_supports_itself():
    rng, pieces = random.Random(1), [*SAME.replace("|", "").split(), *SAME, "0", "1/0", "分之"]
    for _ in range(1500):
        text = rng.choice(["", " "]).join(rng.choices(pieces, k=rng.randint(1, 6)))
        assert not [part for part in unsupported(text, text) if not part[0].isupper()], text
