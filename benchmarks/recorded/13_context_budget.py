"""Chapter 13: SmolLM2 summarises the first tasks of some shifts. The chapter scores the texts."""

from tokenbook.course.downloads import SMOLLM2
from tokenbook.course.recorded_runs import record
from tokenbook.data.tasks.chats import desk_shift
from tokenbook.inference import Sampling, load

SEEDS, TASKS, MAX_NEW_TOKENS = list(range(10)), 3, 128
INSTRUCTIONS = {
    "plain": "Summarise the conversation above.",
    "pointed": "For each room above, give its number, the phone number and the unpaid invoice.",
}


def transcript(seed: int) -> str:
    """The turns that a compaction would drop."""
    messages = [message for task in desk_shift(seed).tasks[:TASKS] for message in task.messages]
    return "\n".join(f"{message['role']}: {message['content']}" for message in messages)


def main() -> None:
    lm, summaries = load(SMOLLM2, "float32"), {}
    for label, instruction in INSTRUCTIONS.items():
        texts = [f"{transcript(seed)}\n\n{instruction}" for seed in SEEDS]
        prompts = [lm.tokenizer.encode_chat([{"role": "user", "content": text}]) for text in texts]
        replies = lm.generate_batch(prompts, MAX_NEW_TOKENS, Sampling(temperature=0))
        summaries[label] = [{"text": r.text, "finish_reason": r.finish_reason} for r in replies]
    settings = {
        "model": SMOLLM2,
        "seeds": SEEDS,
        "tasks": TASKS,
        "max_new_tokens": MAX_NEW_TOKENS,
        "temperature": 0,
        "instructions": INSTRUCTIONS,
        "transcripts": [transcript(seed) for seed in SEEDS],
    }
    record("13_context_budget", settings, summaries)


if __name__ == "__main__":
    main()
