"""Between requests and tokens: the model's chat template, image processor and vocabulary."""

from collections.abc import Mapping
from functools import cached_property
from os.path import commonprefix
from typing import Any

from PIL.Image import Image

from vlm_audit.backends.types import TOKEN_DECORATION, Request


class Chat:
    def __init__(self, processor: Any, image_options: Mapping[str, Any]) -> None:
        self.processor = processor
        self.tokenizer = processor.tokenizer
        self.image_options = image_options
        self._watched: dict[tuple[str, ...], list[int]] = {}

    def prompt(self, request: Request, said: Mapping[Request, str]) -> str:
        messages: list[dict[str, Any]] = [
            {"role": role, "content": [{"type": "text", "text": text}]} for role, text in request.turns(said)
        ]
        if request.image:
            first = next(message for message in messages if message["role"] == "user")
            first["content"].insert(0, {"type": "image"})
        prompt = self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        gap = " " if request.prefill and prompt.endswith(":") else ""
        return prompt + gap + request.prefill

    def inputs(self, prompt: str, image: Image | None) -> Any:
        """All that the model's `forward` takes for one prompt."""
        vision = {"images": [[image]], **self.image_options} if image else {}
        return self.processor(text=[prompt], return_tensors="pt", **vision, **self._special(prompt))

    def ids(self, prompt: str) -> list[int]:
        """The prompt's tokens, with the image as its one placeholder."""
        return self.tokenizer(prompt, **self._special(prompt))["input_ids"]

    def _special(self, prompt: str) -> dict[str, bool]:
        bos = self.tokenizer.bos_token
        return {"add_special_tokens": not (bos and prompt.startswith(bos))}

    def text(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def pieces(self, ids: list[int]) -> list[str]:
        """Each token's part of the text. Decoding tokens one by one would lose spaces and split characters."""
        whole = self.text(ids)
        starts = (self.text(ids[:count]) for count in range(len(ids) + 1))
        ends = [len(commonprefix([whole, start])) for start in starts]  # noqa: RUF071 (these are not paths)
        return [whole[ends[i] : ends[i + 1]] for i in range(len(ids))]

    def spelling(self, token: int) -> str:
        # Output layers are often padded past the tokenizer's last entry.
        return self._vocabulary[token] if token < len(self._vocabulary) else ""

    def watched(self, words: tuple[str, ...]) -> list[int]:
        """Every token that could begin one of the words, in any case and with any decoration."""
        if words not in self._watched:
            folded = [word.casefold().strip(TOKEN_DECORATION) for word in words]
            starts = {word[:end] for word in folded for end in range(min(2, len(word)), len(word) + 1)} - {""}
            self._watched[words] = [
                token
                for token, text in enumerate(self._vocabulary)
                if text.strip(TOKEN_DECORATION).casefold() in starts
            ]
        return self._watched[words]

    @cached_property
    def _vocabulary(self) -> list[str]:
        singles = [[token] for token in range(len(self.tokenizer))]
        return self.tokenizer.batch_decode(singles, clean_up_tokenization_spaces=False)
