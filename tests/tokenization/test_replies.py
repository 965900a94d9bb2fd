"""A chat reply starts with no space and shows no special token, however it is asked for."""

import json

import numpy as np
import pytest
from openai import OpenAI
from safetensors.numpy import save_file
from typer.testing import CliRunner

import tokenbook
from tokenbook.cli import app
from tokenbook.inference.detokenizer import Detokenizer
from tokenbook.serving import Engine, EngineConfig, Server
from tokenbook.tokenization.transcript import chat_ids
from tokenizer_layouts import CHATML, byte_level, llama, loaded, user, write

CHAT = user("Ready?")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A Llama that answers "]" with " OK", a special token, "." and its end."""
    folder, backend = tmp_path_factory.mktemp("scripted"), llama()
    template = "<s>[INST] {{ messages[-1].content }} [/INST]"
    loaded(backend, folder, chat_template=template, eos_token="</s>")
    chain = [backend.token_to_id(name) for name in ("]", "▁OK", "<|im_start|>", ".", "</s>")]
    vocab, layer = backend.get_vocab_size(), "model.layers.0"
    embedding, head = np.zeros((2, vocab, 8), np.float32)
    embedding[chain[:-1], range(4)] = head[chain[1:], range(4)] = 5
    tensors = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    for name in "model.norm", f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm":
        tensors[f"{name}.weight"] = np.ones(8, np.float32)
    for name in *(f"self_attn.{x}" for x in "qkvo"), "mlp.gate", "mlp.up", "mlp.down":
        tensors[f"{layer}.{name}_proj.weight"] = np.zeros((8, 8), np.float32)
    save_file(tensors, folder / "model.safetensors")
    config = {"model_type": "llama", "vocab_size": vocab, "max_position_embeddings": 64}
    config |= {"hidden_size": 8, "intermediate_size": 8, "tie_word_embeddings": False}
    write(folder, config=config | {"num_hidden_layers": 1, "num_attention_heads": 1})
    return folder


def test_in_the_library(folder):
    lm = tokenbook.load(folder)
    chat = lm.tokenizer.encode_chat(CHAT)
    assert lm.generate(chat, temperature=0).text == "OK."
    assert "".join(lm.stream(chat, temperature=0, draft="lookup")) == "OK."
    both = lm.generate_batch([chat, "[INST] Ready? [/INST]"])
    assert [reply.text for reply in both] == ["OK.", " OK."]
    chat += lm.tokenizer.encode("[1]")  # a reply that has been started goes on
    assert lm.generate(chat, temperature=0).text == " OK."


def test_in_the_server(folder):
    with Server(Engine(tokenbook.load(folder), EngineConfig(max_batch=1, chunk=16)), "m") as server:
        client = OpenAI(base_url=server.url, api_key="unused", max_retries=0)
        ask = {"model": "m", "temperature": 0}
        whole = client.chat.completions.create(messages=CHAT, **ask)
        events = client.chat.completions.create(messages=CHAT, stream=True, **ask)
        assert "".join(event.choices[0].delta.content or "" for event in events) == "OK."
        assert whole.choices[0].message.content == "OK."
        assert client.completions.create(prompt="[1]", **ask).choices[0].text == " OK."


def test_in_the_commands(folder):
    def run(*arguments, **options):
        arguments = [*arguments, "--model", str(folder), "--temperature", "0"]
        return CliRunner().invoke(app, arguments, **options).stdout

    assert run("generate", "Ready?", "--chat") == "OK.\n"
    assert json.loads(run("generate", "Ready?", "--chat", "--json"))["text"] == "OK."
    assert run("generate", "[1]") == "[1] OK.\n"
    assert run("chat", input="Ready?\n").splitlines()[0] == "OK."


@pytest.mark.parametrize(
    ("template", "written", "stop", "text"),
    [
        (CHATML, "<|im_start|> OK", None, "OK"),
        (None, " OK then", " ", "OK"),
        (CHATML, "    return 1", None, "    return 1"),
        (CHATML, "a<|im_start|>b", "<|im_start|>", "a"),
        (CHATML, "a<|im_start|>x<|im_start|>user", "<|im_start|>user", "ax"),
        (CHATML, "a<|im_start|>b", "|", "ab"),
    ],
)
def test_indentation_stays_and_stop_strings_work(tmp_path, template, written, stop, text):
    tokenizer = loaded(byte_level(), tmp_path, chat_template=template)
    tokens = tokenizer.encode(written, allow_special=True)
    reply = Detokenizer(tokenizer, len(tokens), (), stop, chat_ids(tokenizer, CHAT))
    while not reply.finish_reason:
        reply.add(tokens[len(reply.token_ids)])
    assert reply.completion().text == text
