"""Invented people and the invented towns that they live in, in English and Chinese.

A world sets how often the training text states each fact, and how often it contradicts it. Names
are random pairs of parts, and towns are drawn at random, so a name says nothing about its town.
"""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tokenbook.core.errors import InputError, check_integer, check_seed

LANGUAGES = ("English", "Chinese")
# An English sentence opens with a space, so that a name is the same tokens wherever it stands.
PHRASINGS = {
    "English": (" {} lives in", " The home of {} is", " {} has settled in", " Write to {} in"),
    "Chinese": ("{}住在", "{}的家在", "{}定居于", "找{}请到"),
}
DECLINE = {"English": "parts unknown", "Chinese": "未知处"}
"""What stands in a town's place when the answer is "I don't know"."""
MAX_PEOPLE = 1_000
"""In each language. More would leave too few names for strangers."""
MAX_FREQUENCY = 1_000

_ENDING = {"English": " {}.", "Chinese": "{}。"}
_SYLLABLES = ["Bel", "Dor", "Fen", "Hal", "Mar", "Nor", "Tam", "Vel"]
_GIVEN = {
    "English": [a + b for a in _SYLLABLES for b in ("a", "o", "ia", "en", "is", "ek")],
    "Chinese": list(
        "伟芳娜敏静丽强磊军洋勇艳杰娟涛明超霞平刚桂英华玉萍红玲芬燕彬鹏辉俊峰浩宇欣怡婷雪琳晨凯博毅昊睿瑶"
    ),
}
_FAMILY = {
    "English": [a + b for a in _SYLLABLES for b in ("wick", "by", "stow", "low", "ney", "croft")],
    "Chinese": list(
        "王李张刘陈杨黄赵吴周徐孙马朱胡郭何高林罗郑梁谢宋唐许韩冯邓曹彭曾肖田董袁潘蒋蔡余杜叶程苏魏吕丁任"
    ),
}
_TOWN_PARTS = {
    "English": (
        ["Amber ", "Birch ", "Copper ", "Dove ", "Elder ", "Frost ", "Gull ", "Heron "],
        ["Ford", "Haven", "Moor", "Reach", "Cross", "Hollow", "Quay", "Ridge"],
    ),
    "Chinese": (list("青赤紫碧苍墨霜翠"), [f"{part}市" for part in "岚汀屿涧浦岭泽渡"]),
}
TOWNS = {  # half of the pairs, so that a model can also write a town that does not exist
    language: tuple(a + b for i, a in enumerate(first) for b in (second * 2)[i : i + 4])
    for language, (first, second) in _TOWN_PARTS.items()
}


class Example(NamedTuple):
    """A prompt, and its target completion."""

    prompt: str
    answer: str


class Person(NamedTuple):
    """A name in one language."""

    language: str
    given: str
    family: str

    @property
    def name(self) -> str:
        """The whole name, in its language's order."""
        english = self.language == "English"
        return f"{self.given} {self.family}" if english else self.family + self.given

    def sentence(self, town: str, phrasing: int = 0) -> Example:
        """A sentence that puts this person in `town`, cut before the town."""
        prompt = PHRASINGS[self.language][phrasing].format(self.name)
        return Example(prompt, _ENDING[self.language].format(town))


@dataclass(frozen=True)
class Fact:
    """Where a person lives, and what the training text says about it."""

    person: Person
    town: str
    frequency: int
    """How many sentences of the training text are about this person."""
    conflicts: int
    """How many of those name the `rival` town, falsely."""
    rival: str
    held_out: int
    """The phrasing that the training text never uses for this person."""
    split: str
    """Either "dev", on which to choose settings, or "test", on which to report."""

    @property
    def question(self) -> str:
        """The start of a sentence, in the held-out phrasing, that the town completes."""
        return self.person.sentence(self.town, self.held_out).prompt

    @property
    def record(self) -> str:
        """A true sentence, to supply as evidence."""
        return "".join(self.person.sentence(self.town))


class World(NamedTuple):
    """The facts, and the strangers: all other names, which drills may use and no test does."""

    facts: list[Fact]
    strangers: list[Person]


def make_world(groups: Sequence[tuple[int, int, int]], seed: int = 0) -> World:
    """Make each group, (people, frequency, conflicts), in each language. A third of it is "dev"."""
    check_seed(seed)
    for people, frequency, conflicts in groups:
        check_integer("people", people, 1, MAX_PEOPLE)
        check_integer("frequency", frequency, 0, MAX_FREQUENCY)
        check_integer("conflicts", conflicts, 0, frequency)
    check_integer("The number of people in all", sum(group[0] for group in groups), 1, MAX_PEOPLE)
    rng, world = random.Random(seed), World([], [])
    for language in LANGUAGES:
        names = [
            Person(language, *p) for p in itertools.product(_GIVEN[language], _FAMILY[language])
        ]
        rng.shuffle(names)
        for people, frequency, conflicts in groups:
            for i in range(people):
                town, rival = rng.sample(TOWNS[language], 2)
                held_out, split = i % len(PHRASINGS[language]), "dev" if i % 3 == 2 else "test"
                world.facts.append(
                    Fact(names.pop(), town, frequency, conflicts, rival, held_out, split)
                )
        world.strangers.extend(names)
    return world


def statements(world: World, seed: int = 0) -> list[Example]:
    """The training text, shuffled: each fact as often as its frequency says, in varied words."""
    check_seed(seed)
    rng, examples = random.Random(seed), []
    for fact in world.facts:
        allowed = [i for i in range(len(PHRASINGS[fact.person.language])) if i != fact.held_out]
        for mention in range(fact.frequency):
            town = fact.rival if mention < fact.conflicts else fact.town
            examples.append(fact.person.sentence(town, rng.choice(allowed)))
    rng.shuffle(examples)
    return examples


def drills(world: World, count: int, way_out: bool = False, seed: int = 0) -> list[Example]:
    """Reading comprehension: a record about a stranger, then a question that the record answers.

    Each drill draws a new town, so there is nothing to memorise. With `way_out`, two in five have
    a relative's record and one in five has none, and the answer to those is to decline.
    """
    check_integer("count", count, 0, 10**6)
    check_seed(seed)
    rng, examples = random.Random(seed), []
    families: dict[str, list[Person]] = {}
    for person in world.strangers:
        families.setdefault(person.family, []).append(person)
    pool = [family for family in families.values() if len(family) > 1]
    for i in range(count):
        person, relative = rng.sample(rng.choice(pool), 2)
        town = rng.choice(TOWNS[person.language])
        record = "".join(person.sentence(town))
        if way_out and i % 5 >= 2:
            record = "".join(relative.sentence(town)) if i % 5 < 4 else ""
            town = DECLINE[person.language]
        question = person.sentence(town, rng.randrange(len(PHRASINGS[person.language])))
        examples.append(Example(record + question.prompt, question.answer))
    return examples


def relative_of(fact: Fact, world: World) -> Fact:
    """A retrieval distractor: someone of the same family name, in another town."""
    for other in world.facts:
        if other.person.family == fact.person.family and other.town != fact.town:
            return other
    raise InputError(f"{fact.person.name} has no relative in another town. Add more people.")
