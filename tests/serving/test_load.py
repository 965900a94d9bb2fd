"""`tokenbook serve` as a process of its own, under load."""

import os
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import psutil
import pytest

from support import LLAMA, random_lm

pytestmark = pytest.mark.slow

ROUNDS, REQUESTS, CLIENTS = 3, 200, 32


@pytest.fixture
def served(tmp_path, every_core):
    lm = random_lm(replace(LLAMA, window=256))
    lm.save(tmp_path / "model")
    command = [sys.executable, "-m", "tokenbook", "serve", f"--model={tmp_path / 'model'}"]
    command += ["--name=tiny", "--port=0", "--cache-tokens=1024", "--chunk=32", "--dtype=float32"]
    log, environment = tmp_path / "log", os.environ | {"TOKENBOOK_API_KEY": "secret"}
    with log.open("w") as file, subprocess.Popen(command, stderr=file, env=environment) as process:
        try:
            while not (ready := re.search(r"Ready at (\S+) ", log.read_text("utf-8"))):
                assert process.poll() is None, log.read_text("utf-8")
                time.sleep(0.1)
            with openai.OpenAI(base_url=ready[1], api_key="secret", max_retries=0) as client:
                yield lm, client, process, log
        finally:
            process.kill()


def test_many_clients_all_end_rightly_and_memory_stays_flat(served):
    lm, client, process, log = served
    rng = random.Random(0)
    stems = [rng.choices(range(256), k=48) for _ in range(4)]
    prompts = [rng.choice(stems) + rng.choices(range(256), k=rng.randint(1, 40)) for _ in range(25)]
    expected = [lm.generate(prompt, 60, temperature=1, seed=i) for i, prompt in enumerate(prompts)]

    def one(number):
        i, kind = number % 25, ("whole", "stream", "leave", "stream")[number % 4]
        options = {"model": "tiny", "prompt": prompts[i], "max_tokens": 60, "seed": i}
        if number % 20 == 0:
            with pytest.raises(openai.BadRequestError, match="window of 256"):
                client.completions.create(model="tiny", prompt="x" * 5000)
        if kind == "whole":
            choices = client.completions.create(**options).choices
        else:
            with client.completions.create(**options, stream=True) as events:
                if kind == "leave":
                    assert expected[i].text.startswith(next(events).choices[0].text)
                    return
                choices = [event.choices[0] for event in events]
        assert "".join(choice.text for choice in choices) == expected[i].text
        assert choices[-1].finish_reason == expected[i].finish_reason

    megabytes, health = [], str(client.base_url.join("/health"))
    for _ in range(ROUNDS):
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(one, range(REQUESTS)))
        while (state := client.get(health, cast_to=object))["open_requests"]:
            time.sleep(0.05)
        assert state["blocks_held"] == 0
        megabytes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
    print("Megabytes after each round:", megabytes)
    assert megabytes[-1] - megabytes[0] < 10

    process.terminate()
    assert process.wait(60) == 0
    text = log.read_text("utf-8")
    outcomes = re.findall(r"^Request \d+: .*, (\w+)\.$", text, re.MULTILINE)
    assert len(outcomes) == ROUNDS * REQUESTS and "Traceback" not in text
    assert 0 < outcomes.count("cancelled") <= ROUNDS * REQUESTS / 4
