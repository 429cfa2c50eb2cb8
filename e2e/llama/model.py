"""Writes a tiny Llama with random weights, which reads bytes and writes lower-case letters.

A prompt cache works the same whatever the weights are, so the test needs no trained model.
"""

import string
import sys

import gguf
import numpy as np

WIDTH, HEADS, HIDDEN = 64, 1, 64

special = ["<unk>", "<s>", "</s>"]
tokens = special + [f"<0x{byte:02X}>" for byte in range(256)] + ["\u2581"]
kinds = [gguf.TokenType.UNKNOWN] + [gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.BYTE] * 256 + [gguf.TokenType.NORMAL]

model = gguf.GGUFWriter(sys.argv[1], "llama")
model.add_context_length(16384)
model.add_embedding_length(WIDTH)
model.add_block_count(1)
model.add_feed_forward_length(HIDDEN)
model.add_head_count(HEADS)
model.add_layer_norm_rms_eps(1e-5)
model.add_tokenizer_model("llama")
model.add_token_list(tokens)
model.add_token_types(kinds)
model.add_token_scores([0.0] * len(tokens))

random = np.random.default_rng(1)


def weights(*shape):
    return random.normal(0, 0.1, shape).astype(np.float32)


output = np.zeros((len(tokens), WIDTH), np.float32)
output[[len(special) + ord(letter) for letter in string.ascii_lowercase]] = weights(26, WIDTH)
model.add_tensor("output.weight", output)
model.add_tensor("token_embd.weight", weights(len(tokens), WIDTH))
for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
    model.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
for name in ["attn_q", "attn_k", "attn_v", "attn_output"]:
    model.add_tensor(f"blk.0.{name}.weight", weights(WIDTH, WIDTH))
for name in ["ffn_gate", "ffn_up"]:
    model.add_tensor(f"blk.0.{name}.weight", weights(HIDDEN, WIDTH))
model.add_tensor("blk.0.ffn_down.weight", weights(WIDTH, HIDDEN))

model.write_header_to_file()
model.write_kv_data_to_file()
model.write_tensors_to_file()
model.close()
