"""Talk to SmolLM2-135M-Instruct, whose cache is updated in place and lasts the conversation.

pip install huggingface_hub "tokenizers>=1"
python examples/decoder/export.py smollm2.onnx
python examples/decoder/chat.py smollm2.onnx "What is the capital of France?" "And of Italy?"
"""

import sys
from collections.abc import Iterator

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ortkit

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPACITY, LONGEST_ANSWER = 2048, 200
END = "<|im_end|>"


class Conversation:
    def __init__(self, session: ortkit.Session) -> None:
        # Each past_key_values.* is paired with its present.*, and starts empty.
        self.stream = session.stateful(in_place=True, capacity=CAPACITY)
        self.length = 0

    def feed(self, tokens: list[int]) -> int:
        """Add tokens to the cache, and return the likeliest to follow."""
        mask = np.ones((1, self.length + len(tokens)), np.int64)
        logits = self.stream.run({"input_ids": [tokens], "attention_mask": mask})["logits"]
        self.length += len(tokens)
        return int(logits[0, -1].argmax())

    def answer(self, prompt: list[int], end: int) -> Iterator[int]:
        for _ in range(LONGEST_ANSWER):
            if (token := self.feed(prompt)) == end:
                return
            yield token
            prompt = [token]


def main(model: str, *questions: str) -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    [end] = tokenizer.encode(END).ids
    with ortkit.Session(model) as session:
        conversation, before = Conversation(session), "<|im_start|>system\nAnswer briefly."
        for question in questions:
            turn = f"{before}{END}\n<|im_start|>user\n{question}{END}\n<|im_start|>assistant\n"
            tokens = list(conversation.answer(tokenizer.encode(turn).ids, end))
            print(f"> {question}\n{tokenizer.decode(tokens)}")
            before = ""


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
