#!/usr/bin/env bash
# Sets up llama.cpp's server and one small model outside the checkout, and prints their folder:
#   INTERLOCK_TEST_MODEL=$(scripts/model.sh) pytest -m slow tests/review
# It needs `llama-server` or `micromamba` on PATH. The model, SmolLM2 by Hugging Face, is under Apache-2.0.
set -euo pipefail
model=HuggingFaceTB/SmolLM2-135M-Instruct
parent=${XDG_CACHE_HOME:-$HOME/.cache}
[ "$(id -u)" != 0 ] || parent=/var/cache
folder=$parent/interlock-model
umask 022
mkdir -p "$folder"

if [ ! -x "$folder/llama-server" ]; then
    if ! server=$(command -v llama-server); then
        command -v micromamba >/dev/null || { echo "Install llama.cpp or micromamba first." >&2; exit 1; }
        server=$parent/llama/bin/llama-server
        [ -x "$server" ] || micromamba create -q -y -p "$parent/llama" -c conda-forge 'llama.cpp=*=cpu*' >&2
    fi
    ln -sf "$server" "$folder/llama-server"
fi

if [ ! -f "$folder/model.gguf" ]; then
    work=$(mktemp -d "$folder/work.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    python3 -m venv "$work/venv"
    "$work/venv/bin/pip" install -q gguf huggingface_hub safetensors >&2
    "$work/venv/bin/hf" download "$model" config.json tokenizer.json tokenizer_config.json model.safetensors \
        --local-dir "$work" >&2
    # llama.cpp's own converter is not in its packages, and needs PyTorch.
    (cd "$work" && venv/bin/python -) >&2 <<'PYTHON'
import json
from pathlib import Path

import gguf
import numpy
import safetensors

config, tokenizer, chat = (
    json.loads(Path(f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
)
out = gguf.GGUFWriter("model.gguf", "llama")
out.add_block_count(config["num_hidden_layers"])
out.add_context_length(config["max_position_embeddings"])
out.add_embedding_length(config["hidden_size"])
out.add_feed_forward_length(config["intermediate_size"])
out.add_head_count(config["num_attention_heads"])
out.add_head_count_kv(config["num_key_value_heads"])
out.add_layer_norm_rms_eps(config["rms_norm_eps"])
out.add_rope_freq_base(config["rope_theta"])

vocabulary = tokenizer["model"]["vocab"]
special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
tokens = sorted(vocabulary, key=vocabulary.get)
out.add_tokenizer_model("gpt2")
out.add_tokenizer_pre("smollm")
out.add_token_list(tokens)
out.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
out.add_token_merges(tokenizer["model"]["merges"])
out.add_bos_token_id(config["bos_token_id"])
out.add_eos_token_id(config["eos_token_id"])
out.add_add_bos_token(False)
out.add_chat_template(chat["chat_template"])

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
head = config["hidden_size"] // config["num_attention_heads"]
for name, tensor in sorted(safetensors.deserialize(Path("model.safetensors").read_bytes())):
    assert tensor["dtype"] == "BF16", "which is the upper half of a 32-bit float"
    shape = tensor["shape"]
    weights = (numpy.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(shape)
    if ".q_proj." in name or ".k_proj." in name:
        # Transformers rotates the two halves of a head, and llama.cpp rotates neighbours.
        weights = weights.reshape(-1, 2, head // 2, shape[1]).swapaxes(1, 2).reshape(shape)
    kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
    out.add_tensor(names.get_name(name, try_suffixes=[".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)
out.write_header_to_file()
out.write_kv_data_to_file()
out.write_tensors_to_file()
out.close()
PYTHON
    mv "$work/model.gguf" "$folder/model.gguf"
fi
echo "$folder"
