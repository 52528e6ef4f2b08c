"""Self-attention as one step of inconsistency resolution, beside torch's own kernel."""

import torch
from torch.nn.functional import scaled_dot_product_attention

from pdgl.algorithms.self_attention import self_attention


def main(small: bool = False):
    heads, tokens = (2, 8) if small else (4, 128)
    noise = torch.Generator().manual_seed(0)
    query, key, value = torch.randn(3, heads, tokens, 16, dtype=torch.float64, generator=noise)
    masks = {"none": None, "causal": torch.ones(tokens, tokens, dtype=torch.bool).tril()}

    print(f"{heads} heads of {tokens} tokens\nmask     largest difference from torch")
    for name, mask in masks.items():
        ours = self_attention(query, key, value, mask=mask)
        theirs = scaled_dot_product_attention(query, key, value, attn_mask=mask)
        print(f"{name:<9}{(ours - theirs).abs().max():.0e}")


if __name__ == "__main__":
    main()
