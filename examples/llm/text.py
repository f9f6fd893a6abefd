"""Between text and tokens: a model's tokenizer and its chat template, from its folder or from GGUF's metadata."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from checkpoint import Keys
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

# GGUF only names the pattern that cuts a text into words. These are from the models' own tokenizer.json.
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = {
    "smollm": r"\p{N}",
    "llama-bpe": _WORDS.replace("DIGITS", r"\p{N}{1,3}"),
    "qwen2": _WORDS.replace("DIGITS", r"\p{N}"),
}
NORMAL, CONTROL, USER_DEFINED = 1, 3, 4


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


@dataclass
class Text:
    tokenizer: Tokenizer
    template: str | None
    specials: dict[str, str]
    first_tokens: list[int]

    def encode(self, prompt: str, as_chat: bool) -> list[int]:
        if not as_chat:
            plain: list[int] = self.tokenizer.encode(prompt).ids
            return self.first_tokens + plain
        if self.template is None:
            raise ValueError("the model has no chat template")
        # A template comes with the model, so it is given no more of Python than transformers gives it.
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        names = self.specials | {
            "raise_exception": _refuse,
            "strftime_now": time.strftime,
            "add_generation_prompt": True,
        }
        try:
            chat = jinja.from_string(self.template).render(names, messages=[{"role": "user", "content": prompt}])
        except TemplateError as error:
            raise ValueError(f"the chat template: {error}") from None
        tokens: list[int] = self.tokenizer.encode(chat, add_special_tokens=False).ids
        return tokens

    @classmethod
    def of_folder(cls, folder: Path) -> "Text":
        settings, own = folder / "tokenizer_config.json", folder / "chat_template.jinja"
        given = Keys(json.loads(settings.read_bytes()) if settings.exists() else {}).left
        template = own.read_text(encoding="utf-8") if own.exists() else given.get("chat_template")
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default")
        specials = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in given.items()
            if name in ("bos_token", "eos_token")
        }
        return cls(Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8")), template, specials, [])

    @classmethod
    def of_gguf(cls, metadata: dict[str, Any]) -> "Text":
        keys = Keys({name.removeprefix("tokenizer.ggml."): value for name, value in metadata.items()})
        if keys.choice("model", [None, "gpt2", "llama"]) is None:
            raise ValueError("the file has no tokenizer")
        is_byte_level, given = metadata["tokenizer.ggml.model"] == "gpt2", keys.left
        tokens, kinds = given["tokens"], given["token_type"]
        tokenizer = _byte_level(keys) if is_byte_level else _sentencepiece(given)
        tokenizer.add_tokens(
            [
                AddedToken(token, special=kind == CONTROL, normalized=False)
                for token, kind in zip(tokens, kinds, strict=True)
                if kind in (CONTROL, USER_DEFINED)
            ]
        )
        specials = {
            f"{end}_token": tokens[given[f"{end}_token_id"]] for end in ("bos", "eos") if f"{end}_token_id" in given
        }
        adds_first = given.get("add_bos_token", not is_byte_level or metadata["tokenizer.ggml.pre"] == "llama-bpe")
        return cls(
            tokenizer, given.get("tokenizer.chat_template"), specials, [given["bos_token_id"]] if adds_first else []
        )


def _byte_level(keys: Keys) -> Tokenizer:
    if (name := keys.choice("pre", [None, *PATTERNS])) is None:
        raise ValueError("the file does not say how its tokenizer finds words")
    numbers = {token: number for number, token in enumerate(keys.left["tokens"])}
    merges = [tuple(merge.split(" ")) for merge in keys.left["merges"]]
    tokenizer = Tokenizer(models.BPE(numbers, merges, ignore_merges=name == "llama-bpe"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PATTERNS[name]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=name == "smollm"),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece(given: dict[str, Any]) -> Tokenizer:
    """It joins the two neighbours that make the piece with the best score."""
    numbers = {token: number for number, token in enumerate(given["tokens"])}
    pieces = [token for token, number in numbers.items() if given["token_type"][number] == NORMAL]
    pieces.sort(key=lambda piece: -given["scores"][numbers[piece]])
    cuts = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
    tokenizer = Tokenizer(
        models.BPE(numbers, [cut for cut in cuts if cut[0] in numbers and cut[1] in numbers], byte_fallback=True)
    )
    spaces = [normalizers.Prepend("▁")] if given.get("add_space_prefix", True) else []
    tokenizer.normalizer = normalizers.Sequence([*spaces, normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer
