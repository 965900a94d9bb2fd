"""Currencies and units, by their English and Chinese spellings."""

from fractions import Fraction
from typing import NamedTuple


class Unit(NamedTuple):
    """What a unit measures, and its exact size. Only units of one dimension compare."""

    dimension: str
    size: Fraction


# "dimension: spellings; size spellings". A + joins words, and a * stands for an optional s.
# A spelling in two rows may mean either. Short symbols are told apart by their case.
_MONEY = """
USD: $ US$ USD dollar* us+dollar* u.s.+dollar* buck* 美元 美金; 1/100 ¢ cent* 美分
EUR: € EUR euro* 欧元 歐元; 1/100 cent* 欧分
GBP: £ GBP pound* pound*+sterling british+pound* quid 英镑 英鎊; 1/100 pence penny 便士
CNY: ¥ CNY RMB yuan chinese+yuan renminbi 元 圆 圓 块 塊 块钱 人民币 元人民币; 1/10 角 毛 毛钱
CNY: ; 1/100 分 分钱
JPY: ¥ JPY yen japanese+yen 日元 日圆 円
HKD: HK$ HKD hong+kong+dollar* 港元 港币 港幣
TWD: NT$ TWD taiwan+dollar* 新台币 台币 新台幣
CAD: C$ CA$ CAD canadian+dollar* 加元
AUD: A$ AU$ AUD australian+dollar* 澳元
NZD: NZ$ NZD new+zealand+dollar*
SGD: S$ SGD singapore+dollar* 新元 新加坡元
BRL: R$ BRL reais 雷亚尔
MXN: MX$ MXN peso* 比索
CHF: CHF franc* swiss+franc* 法郎 瑞士法郎
INR: ₹ INR Rs Rs. rupee* 卢比
KRW: ₩ KRW won 韩元
RUB: ₽ RUB ruble* rouble* 卢布
THB: ฿ THB baht 泰铢
BTC: ₿ BTC bitcoin* 比特币
"""
_MEASURES = """
share: ; 1/100 % percent per+cent pct; 1/1000 ‰ per+mille; 1/10000 ‱; 1/10 成; 1/1000000 ppm
point: percentage+point* pp 个百分点 百分点 個百分點; 1/100 basis+point* bp bps 个基点 基点
discount: 折
times: time* x × fold 倍 次 遍
time: s sec* second* 秒 秒钟; 1/1000 ms millisecond* 毫秒; 1/1000000 µs μs microsecond* 微秒
time: ; 60 min* minute* 分钟 分鐘 分; 3600 h hr* hour* 小时 小時 个小时 個小時 钟头 个钟头
time: ; 86400 day* calendar+day* 天 日 个自然日; 604800 wk* week* 周 週 星期 个星期 個星期
time: ; 1209600 fortnight*; 900 刻钟
workday: business+day* working+day* workday* 工作日 个工作日 個工作日
night: night* 晚 夜
month: mo month* calendar+month* 个月 個月 月; 3 个季度; 12 yr* year* 年 周年 岁 歲 周岁
month: ; 120 decade*; 1200 century centuries 个世纪
length: m meter* metre* 米; 1000 km ㎞ kilometer* kilometre* 公里 千米; 1/1000000000 nm 纳米
length: ; 1/100 cm centimeter* centimetre* 厘米 公分; 1/1000 mm millimeter* millimetre* 毫米
length: ; 0.0254 inch inches 英寸; 0.3048 ft foot feet 英尺; 0.9144 yd yard*; 1609.344 mi mile* 英里
length: ; 500 里
area: m² ㎡ m2 sqm sq+m square+meter* square+metre* 平方米 平米; 10000 ha hectare* 公顷; 2000/3 亩
area: ; 1000000 km² km2 sq+km square+kilometer* square+kilometre* 平方公里 平方千米
area: ; 0.09290304 ft² sq+ft square+foot square+feet 平方英尺; 4046.8564224 acre* 英亩
area: ; 2589988.110336 square+mile* 平方英里
volume: L l liter* litre* 升 公升; 1/1000 mL milliliter* millilitre* 毫升
volume: ; 1000 m³ m3 cubic+meter* cubic+metre* 立方米
gallon: gal gallon* 加仑
mass: g gram* 克; 1000 kg ㎏ kilo* kilogram* 公斤 千克; 1/1000 mg milligram* 毫克; 500 斤
mass: ; 1/1000000 µg μg mcg microgram* 微克; 1000000 t ton* tonne* metric+ton* 吨 噸
mass: ; 453.59237 lb* pound* 磅; 28.349523125 oz ounce* 盎司
data: byte* 字节; 1e3 kB kilobyte*; 1e6 MB megabyte* 兆字节; 1e9 GB gigabyte*; 1e12 TB terabyte*
data: ; 1024 KiB; 1048576 MiB; 1073741824 GiB; 1/8 bit* 比特; 125e3 Mb megabit*; 125e6 Gb gigabit*
data/time: ; 125 kbps; 125e3 Mbps; 125e6 Gbps
length/time: ; 5/18 kph kmh; 0.44704 mph
power: W watt* 瓦; 1e3 kW kilowatt* 千瓦; 1e6 MW megawatt* 兆瓦; 1e9 GW gigawatt*; 1/1000 mW
energy: Wh; 1e3 kWh kilowatt+hour* 千瓦时 度电; 1e6 MWh; 1e9 GWh
calorie: kcal calorie* 千卡 大卡 卡路里
charge: Ah; 1/1000 mAh 毫安时
voltage: V volt* 伏; 1e3 kV
frequency: Hz hertz 赫兹; 1e3 kHz; 1e6 MHz; 1e9 GHz
celsius: °C ℃ C celsius degree*+celsius degree*+c 摄氏度 ° degree* 度
fahrenheit: °F ℉ F fahrenheit degree*+fahrenheit degree*+f 华氏度 ° degree* 度
"""


def _parse_table(table: str) -> dict[str, list[Unit]]:
    units: dict[str, list[Unit]] = {}
    for row in table.strip().splitlines():
        dimension, spellings = row.split(":")
        for size, *words in map(str.split, f"1 {spellings}".split(";")):
            for word in (word.replace("+", " ") for word in words):
                for spelling in {word.replace("*", ""), word.replace("*", "s")}:
                    units.setdefault(spelling, []).append(Unit(dimension, Fraction(size)))
    return units


CURRENCIES = _parse_table(_MONEY)
_EXACT = _parse_table(_MONEY + _MEASURES.lstrip())
UNITS = {spelling.lower(): units for spelling, units in reversed(_EXACT.items())}


def units_of(spelling: str) -> list[Unit]:
    """What a spelling may mean. Case decides between MB and Mb, and for a single letter."""
    spelling = " ".join(spelling.replace("-", " ").split())
    return _EXACT.get(spelling) or (UNITS.get(spelling.lower(), []) if len(spelling) > 1 else [])
