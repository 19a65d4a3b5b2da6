"""Pooling final-layer hidden states into the few vectors that are stored (Xie et al.; see docs/methods.md)."""

import torch

EVIDENCE_TEMPERATURE = 0.1


def pool(prompt: torch.Tensor, is_image: torch.Tensor, answer: torch.Tensor) -> dict[str, list[float]]:
    """A vector is left out where it has no tokens: an empty answer, or no image in the sequence."""
    prompt, answer = prompt.float(), answer.float()
    image = prompt[is_image]
    pooled = {"prompt": prompt[-1]}
    if len(answer):
        pooled |= {"closing": answer[-1], "answer": answer.mean(dim=0)}
    if len(image):
        pooled["image"] = image.mean(dim=0)
    if len(answer) and len(image):
        likeness = torch.cosine_similarity(image, pooled["answer"][None], dim=-1)
        pooled["evidence"] = torch.softmax(likeness / EVIDENCE_TEMPERATURE, dim=0) @ image
    return {name: vector.tolist() for name, vector in pooled.items()}
