"""A tokenizer's settings: tokenizer_config.json, and the files beside it that add to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenbook.core.errors import FormatError
from tokenbook.core.storage import FORMAT_KEY, read_json

CONFIG_FILE = "tokenizer_config.json"
JSON_FILE = "tokenizer.json"
MODEL_FILE = "tokenizer.model"
TEMPLATE_FILE = "chat_template.jinja"
NAMED_TEMPLATE_FILES = "additional_chat_templates/*.jinja"
SPECIAL_FILE = "special_tokens_map.json"
ADDED_FILE = "added_tokens.json"
SENTENCEPIECE_FILES = (MODEL_FILE, "spiece.model", "sentencepiece.bpe.model")
SETTINGS_FILES = (CONFIG_FILE, TEMPLATE_FILE, NAMED_TEMPLATE_FILES, SPECIAL_FILE, ADDED_FILE)

ADDED_KEY = "added_tokens_decoder"
_LISTS_OF_SPECIAL = ("additional_special_tokens", "extra_special_tokens")


def tokenizer_files(folder: Path) -> list[Path]:
    """The files in `folder` that belong to a tokenizer."""
    patterns = (*SETTINGS_FILES, JSON_FILE, *SENTENCEPIECE_FILES)
    found = [path for pattern in patterns for path in folder.glob(pattern)]
    pair = [folder / "vocab.json", folder / "merges.txt"]  # either alone may be anything
    return found + pair if all(path.exists() for path in pair) else found


def read_settings(folder: Path) -> dict[str, Any]:
    """All the settings in `folder`, as one tokenizer_config.json would hold them."""
    settings, special, added = (
        read_json(folder / name) if (folder / name).exists() else {}
        for name in (CONFIG_FILE, SPECIAL_FILE, ADDED_FILE)
    )
    if ADDED_KEY in settings:  # the newer layout, which the two older files do not overrule
        settings |= {key: value for key, value in special.items() if key not in settings}
    else:
        settings |= special
    known = added_tokens(settings)
    names = {token["content"] for token in known.values()}
    older = {str(i): {"content": n} for n, i in added.items() if n not in names and n != FORMAT_KEY}
    if older:
        merged = added_tokens({**settings, ADDED_KEY: older}) | known
        settings[ADDED_KEY] = {str(token): merged[token] for token in sorted(merged)}

    files = {path.stem: path for path in sorted(folder.glob(NAMED_TEMPLATE_FILES))}
    if (folder / TEMPLATE_FILE).is_file():
        files["default"] = folder / TEMPLATE_FILE
    if files:
        settings |= template_setting({name: _read_template(path) for name, path in files.items()})
    return settings


def _read_template(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise FormatError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not text:
        raise FormatError(f"{path} is empty.")
    return text


def named_templates(settings: Mapping[str, Any]) -> dict[str, str]:
    """The chat templates by name. Most tokenizers have only "default", or none."""
    setting = settings.get("chat_template")
    if isinstance(setting, list):
        setting = {str(e.get("name")): e.get("template") for e in setting if isinstance(e, dict)}
    named = setting if isinstance(setting, dict) else {"default": setting}
    return {name: template for name, template in named.items() if isinstance(template, str)}


def template_setting(templates: Mapping[str, str]) -> dict[str, Any]:
    """The reverse of `named_templates`."""
    if templates.keys() == {"default"}:
        return {"chat_template": templates["default"]}
    listed = [{"name": name, "template": template} for name, template in templates.items()]
    return {"chat_template": listed} if listed else {}


def named_tokens(settings: Mapping[str, Any]) -> dict[str, str]:
    """The tokens that have a role, such as "eos_token", by that role."""
    extra = settings.get("extra_special_tokens")
    roles = {key: value for key, value in settings.items() if key.endswith("_token")}
    roles |= extra if isinstance(extra, dict) else {}
    return {role: name for role, value in roles.items() if (name := _token_name(value))}


def special_names(settings: Mapping[str, Any]) -> set[str]:
    """The tokens that the settings call special. One character, used for padding, stays text."""
    lists = (settings[key] for key in _LISTS_OF_SPECIAL if isinstance(settings.get(key), list))
    names = {*named_tokens(settings).values(), *(_token_name(t) for ts in lists for t in ts)}
    return {name for name in names if name and len(name) > 1}


def added_tokens(settings: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
    """The tokens that were added after training, by id, each with its content and its flags."""
    records, special, tokens = settings.get(ADDED_KEY) or {}, special_names(settings), {}
    if not isinstance(records, dict):
        raise FormatError(f"The tokenizer's {ADDED_KEY} should give each id its token.")
    for token, record in records.items():
        if not (token.isdecimal() and isinstance(record, dict) and (name := _token_name(record))):
            raise FormatError(f"The added token {record!r:.80}, with id {token:.20}, is damaged.")
        flags = {key: bool(record.get(key)) for key in ("single_word", "lstrip", "rstrip")}
        flags["special"] = bool(record.get("special")) or name in special
        flags["normalized"] = bool(record.get("normalized", not flags["special"]))
        tokens[int(token)] = {"content": name, **flags}
    return tokens


def _token_name(setting: object) -> str | None:
    """Settings name a token by its text, or by a record that holds it."""
    name = setting.get("content") if isinstance(setting, dict) else setting
    return name if isinstance(name, str) else None
