"""Convert a SmolLM2 checkpoint (safetensors) into a GGUF file for llama-server.

    pip install gguf safetensors numpy
    python to_gguf.py MODEL_DIR OUT.gguf

MODEL_DIR holds config.json, tokenizer.json, tokenizer_config.json and
model.safetensors. This is a test fixture for the SmolLM2 family, not a general
converter: it assumes the Llama architecture, plain RoPE and SmolLM's tokenizer.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from numpy.typing import NDArray

ARCH = gguf.MODEL_ARCH.LLAMA

Config = dict[str, Any]
Tensor = NDArray[np.float32]


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def as_float32(raw: dict[str, Any]) -> Tensor:
    """Decode one tensor by hand, because numpy has no bfloat16."""
    if raw["dtype"] == "BF16":
        # A bfloat16 is the upper half of a float32.
        halves = np.frombuffer(raw["data"], dtype="<u2")
        values = (halves.astype(np.uint32) << 16).view(np.float32)
    else:
        dtype = {"F16": "<f2", "F32": "<f4"}[raw["dtype"]]
        values = np.frombuffer(raw["data"], dtype=dtype).astype(np.float32)
    return values.reshape(raw["shape"])


def interleave_rope_rows(weight: Tensor, head_size: int) -> Tensor:
    """Reorder the rows of a query or key projection.

    The checkpoint rotates row i of a head together with row i + head_size/2;
    llama.cpp rotates neighbours. Nothing at load time would notice the wrong order.
    """
    half = head_size // 2
    order = [
        head + i + offset
        for head in range(0, len(weight), head_size)
        for i in range(half)
        for offset in (0, half)
    ]
    return weight[order]


def write_shape(writer: gguf.GGUFWriter, config: Config, head_size: int) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(float(config["rope_theta"]))


def write_tokenizer(writer: gguf.GGUFWriter, config: Config, model_dir: Path) -> None:
    tokenizer = read_json(model_dir / "tokenizer.json")
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {t["content"]: t["id"] for t in added}
    if sorted(ids.values()) != list(range(config["vocab_size"])):
        raise SystemExit("tokenizer.json does not cover ids 0..vocab_size exactly")
    tokens = sorted(ids, key=ids.get)
    special = {t["content"] for t in added if t["special"]}
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for byte-level BPE
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)  # the chat template already opens with it
    writer.add_chat_template(read_json(model_dir / "tokenizer_config.json")["chat_template"])


def write_weights(writer: gguf.GGUFWriter, config: Config, model_dir: Path, head_size: int) -> None:
    names = gguf.get_tensor_name_map(ARCH, config["num_hidden_layers"])
    checkpoint = safetensors.deserialize((model_dir / "model.safetensors").read_bytes())
    for name, raw in sorted(checkpoint, key=lambda entry: entry[0]):
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if gguf_name is None:
            raise SystemExit(f"no GGUF name for tensor {name}")
        weight = as_float32(raw)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = interleave_rope_rows(weight, head_size)
        # llama.cpp wants the one-dimensional norm weights in float32.
        writer.add_tensor(gguf_name, weight.astype(np.float16) if weight.ndim > 1 else weight)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model_dir", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()

    needed = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    missing = [name for name in needed if not (args.model_dir / name).is_file()]
    if missing:
        raise SystemExit(f"{args.model_dir} lacks {', '.join(missing)}")
    config = read_json(args.model_dir / "config.json")
    if config.get("model_type") != "llama" or config.get("rope_scaling"):
        raise SystemExit("only Llama-architecture models without RoPE scaling are supported")
    head_size = config["hidden_size"] // config["num_attention_heads"]

    # Rename at the end, so that an interrupted run never looks like a cached model.
    partial = args.out.with_name(args.out.name + ".partial")
    writer = gguf.GGUFWriter(partial, gguf.MODEL_ARCH_NAMES[ARCH])
    write_shape(writer, config, head_size)
    write_tokenizer(writer, config, args.model_dir)
    write_weights(writer, config, args.model_dir, head_size)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(args.out)
    print(f"wrote {args.out} ({args.out.stat().st_size // 2**20} MiB)")


if __name__ == "__main__":
    main()
