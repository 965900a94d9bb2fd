"""Small tokenizers, laid out as other people's are."""

import io
import json

import sentencepiece
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from support import PROSE
from tokenbook import load_tokenizer

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
MARKERS = ["<|im_start|>", "<|im_end|>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
LETTERS = ["▁", *map(chr, range(33, 127))]


def user(content):
    return [{"role": "user", "content": content}]


def write(folder, **files):
    """Write each keyword as a JSON file of that name."""
    folder.mkdir(exist_ok=True)
    for name, record in files.items():
        (folder / f"{name}.json").write_text(json.dumps(record))


def loaded(backend, folder, **settings):
    write(folder, tokenizer=json.loads(backend.to_str()), tokenizer_config=settings)
    return load_tokenizer(folder)


def byte_level():
    names = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(MARKERS)
    return backend


def llama(scheme="first"):
    """Llama 2's. `scheme` says which texts gain a space, and None is the older layout."""
    vocab = {name: i for i, name in enumerate(["<s>", "</s>", *BYTES, *LETTERS, "▁O", "▁OK"])}
    backend = Tokenizer(models.BPE(vocab, [("▁", "O"), ("▁O", "K")], byte_fallback=True))
    if scheme:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    else:
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        backend.normalizer = normalizers.Sequence(steps)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", int(scheme != "never"), 0)])
    backend.add_special_tokens(["<s>", "</s>", *MARKERS])
    return backend


def unigram():
    """T5's, in which the special tokens are the likeliest pieces."""
    special = ["<unk>", "</s>", *MARKERS]
    vocab = [(name, 0.0) for name in special] + [(name, -5.0) for name in [*LETTERS, "\n"]]
    backend = Tokenizer(models.Unigram(vocab, 0, False))
    backend.normalizer = normalizers.NFKC()
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    backend.add_special_tokens(special)
    return backend


def write_sentencepiece(folder, **options):
    """A tokenizer.model of 300 pieces, with Llama 2's settings."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE.splitlines()),
        model_writer=(model := io.BytesIO()),
        model_type="bpe",
        vocab_size=300,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        **options,
    )
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
