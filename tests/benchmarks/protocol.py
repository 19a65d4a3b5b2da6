"""Seconds per image for the full protocol: the engine, and one `generate` call per request.

python -m tests.benchmarks.protocol --images FOLDER   # SmolVLM-256M, float32, one tile
python -m tests.benchmarks.protocol --qwen-shape      # Qwen2.5-VL-7B's layers, random weights, on CUDA
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from PIL import Image

from tests import tiny
from tests.backends.reference import FOLLOW_UP, OPTIONS, QUESTION, WATCH, encode
from vlm_audit.backends.local.engine import Engine
from vlm_audit.backends.types import Picture, Request

PARAPHRASES = [
    "Does this patient have a pleural effusion?",
    "Does this chest X-ray show a pleural effusion?",
    "Is fluid present in the pleural space on this radiograph?",
    "Can a pleural effusion be seen in this image?",
    "On this chest film, is there evidence of pleural effusion?",
]


def protocol(image, max_tokens):
    """An answer, its confidence, five paraphrases, reversed options and 2 x 15 samples: 38 replies."""
    answer = Request(QUESTION + OPTIONS, image, max_tokens=max_tokens, watch=WATCH)
    return [
        answer,
        replace(answer, text=FOLLOW_UP, parent=answer, watch=()),
        *(replace(answer, text=text + OPTIONS) for text in PARAPHRASES),
        replace(answer, text=answer.text.replace("Yes\nB. No", "No\nB. Yes")),
        *(replace(answer, temperature=heat, samples=15, watch=()) for heat in (0.5, 1.0)),
    ]


def one_call_each(model, processor, options, requests):
    said = {}
    for request in requests:
        sampling = {"do_sample": True, "temperature": request.temperature, "top_k": 0, "top_p": 1.0}
        for _ in range(request.samples):
            inputs = encode(model, processor, request, said.get(request.parent, ""), **options)
            ids = model.generate(
                **inputs,
                max_new_tokens=request.max_tokens,
                **(sampling if request.temperature else {"do_sample": False}),
            )
            said[request] = processor.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return said


def smolvlm(folder, count):
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype="float32")
    paths = sorted(path for path in folder.iterdir() if path.suffix in {".png", ".jpg"})[:count]
    images = [Picture(path.name, lambda path=path: Image.open(path).convert("RGB")) for path in paths]
    return model, transformers.AutoProcessor.from_pretrained(name), images


def qwen_shape(count):
    text = {
        "vocab_size": 152064,
        "hidden_size": 3584,
        "intermediate_size": 18944,
        "num_hidden_layers": 28,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
    }
    vision = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16, "out_hidden_size": 3584}
    with torch.device("cuda"):
        model, processor = tiny.qwen(text=text, vision=vision)
    return model.bfloat16(), processor, [tiny.picture(seed, 1024, 1024) for seed in range(count)]


def timed(work):
    start = time.perf_counter()
    result = work()  # both sides end by copying tokens to the host, which waits for the GPU
    return result, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--images", type=Path)
    source.add_argument("--qwen-shape", action="store_true")
    parser.add_argument("--count", type=int, default=8)
    arguments = parser.parse_args()
    if arguments.qwen_shape:
        # Random weights never stop by themselves, and their samples share nothing: the engine's worst case.
        (model, processor, images), options, max_tokens, batch_size = qwen_shape(arguments.count), {}, 4, 8
    else:
        model, processor, images = smolvlm(arguments.images, arguments.count)
        options, max_tokens, batch_size = {"do_image_splitting": False}, 32, 1
    requests = [request for image in images for request in protocol(image, max_tokens)]
    engine = Engine(model, processor, options, batch_size)

    warm_up = [request for seed in range(batch_size) for request in protocol(tiny.picture(seed), max_tokens)]
    list(engine.run(warm_up, {}))
    one_call_each(model, processor, options, requests[:2])

    replies, shared = timed(lambda: dict(pair for batch in engine.run(requests, {}) for pair in batch))
    said, separate = timed(lambda: one_call_each(model, processor, options, requests))
    greedy = [request for request in requests if not request.temperature]
    same = sum(replies[request].completions[0].text == said[request] for request in greedy)
    device = torch.cuda.get_device_name() if model.device.type == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"{len(images)} images, {device}, {model.dtype}")
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    print(f"one generate call per request  {separate / len(images):7.2f} s per image")
    print(f"engine                         {shared / len(images):7.2f} s per image")
    print(f"speed-up                       {separate / shared:7.1f}x")
    print(f"identical greedy replies       {same} of {len(greedy)}")


if __name__ == "__main__":
    main()
