"""verify --model. The sizes are those of public models."""

import json
import math

import pytest
from test_command_line import EMULATOR, report_of, verify

LLAMA = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "torch_dtype": "bfloat16",
}
QWEN = LLAMA | {"hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}
MOE = {"moe_intermediate_size": 768, "num_experts_per_tok": 8}
GEMMA = {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240}
DEEPSEEK = LLAMA | {
    "model_type": "deepseek_v3",
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "num_attention_heads": 128,
    "q_lora_rank": 1536,
    "rope_scaling": {"factor": 40, "mscale_all_dim": 1.0},
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}
MAMBA = {"model_type": "mamba2", "hidden_size": 4096, "num_heads": 128, "time_step_limit": [0.0, math.inf]}
TINY = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}


def quantised(**inputs):
    groups = {"group_0": {"input_activations": {"num_bits": 8} | inputs if inputs else None}}
    return LLAMA | {"quantization_config": {"quant_method": "compressed-tensors", "config_groups": groups}}


@pytest.fixture
def saved(tmp_path):
    def save(config):
        (tmp_path / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
        return tmp_path / "config.json"

    return save


@pytest.mark.parametrize(
    ("config", "ranks", "has", "has_not", "lacks"),
    [
        (LLAMA, 1, ["silu_and_mul/bf16/m=1,n=28672/", "rmsnorm/bf16/m=512,n=8192,eps=1e-05/", "gemm/bf16/m=1,n=10240,k=8192/"], "all_reduce", []),
        (LLAMA, 8, ["silu_and_mul/bf16/m=512,n=3584/", "all_reduce/bf16/m=1,n=8192,ranks=8/", "attention_paged/bf16/heads=8,kv_heads=1,dim=128,"], "28672", []),
        (LLAMA | {"vocab_size": 128256}, 16, ["n=1792/", "gemm/bf16/m=1,n=8016,k=8192/", "rope/bf16/tokens=1,heads=4,d=128,"], "all_reduce", ["all_reduce over more than 8 ranks"]),
        (LLAMA | {"model_type": "mistral", "torch_dtype": "float16", "sliding_window": 4096}, 1, ["add_rmsnorm/f16/", "window=4096,q=35,kv=4226"], "bf16", []),
        (LLAMA | {"model_type": "new", "architectures": ["Qwen2ForCausalLM"], "sliding_window": 4096}, 2, ["n=14336/", "n=5120,k=8192,with=bias/"], "window", []),
        (QWEN | {"model_type": "qwen3"}, 8, ["m=1,n=512,head_dim=128,", "m=1,n=128,head_dim=128,"], "mla", []),
        (QWEN | MOE | {"model_type": "qwen3_moe", "norm_topk_prob": True}, 2, ["silu_and_mul/bf16/m=8,n=384/", "experts=128,k=8,renormalise=1/"], "14336", []),
        (QWEN | MOE | {"model_type": "qwen2_moe"}, 1, ["m=1,n=5632/", "m=8,n=768/", "gemm_grouped/bf16-bf16/rows=1+0+1,n=1536,k=2048/"], "head_rms", []),
        (GEMMA | {"model_type": "gemma2"}, 1, ["gelu_tanh_and_mul/", "weight_offset=1", "softmax_scale=0.0625,softcap=50,window=4096"], "silu", []),
        ({"model_type": "gemma3", "text_config": GEMMA, "vision_config": {}, "dtype": "float16"}, 1, ["head_rmsnorm/f16/m=1,n=2048,head_dim=256,"], "softcap", ["the vision tower"]),
        (DEEPSEEK, 8, ["heads=16,kv=130+1,dim=576,v_dim=512,softmax_scale=0.1352338/", "m=1,n=1536,", "m=8,n=256/", "quant_group/bf16-e4m3fn-f32/m=1,n=7168,group=128/", "m=1,n=2112,k=7168,a_block_k=128,b_block_n=128,b_block_k=128/", "experts=256,k=8,scoring=sigmoid,groups=8,top_groups=4,renormalise=1,factor=2.5,with=bias/"], "dynamicquant", []),
        (LLAMA | {"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}}, 1, ["swiglu_clamped/bf16/m=4,n=28672,limit=7/", "dim=64,with=sinks,window=128"], "silu", ["gemm with quantised weights (mxfp4)"]),
        (MAMBA, 4, ["ssm_scan/bf16/len=257,chunk=256,heads=32,groups=2,n=128,p=64/", "channels=2560,width=4,", "gated_rmsnorm/bf16/m=1,n=2048,group=1024,"], "dt_max", []),
        (MAMBA | {"time_step_limit": [0.001, {"__float__": "Infinity"}]}, 1, ["dt_min=0.001/"], "dt_max", []),
        ({"d_model": 2560, "d_intermediate": 0, "ssm_cfg": {"layer": "Mamba2"}, "attn_layer_idx": []}, 1, ["heads=80,groups=1,n=128,p=64/", "channels=5376,"], "silu_and_mul", []),
        (GEMMA | {"model_type": "gemma2", "final_logit_softcapping": 30.0}, 1, ["softcap=50"], "silu", ["the cap on the logits"]),
        (LLAMA | {"max_position_embeddings": 4194304}, 8, ["context=1048576/"], "4194304", []),
        (LLAMA | {"quantization_config": {"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}, 8, ["kv=8192,dtype.k_cache=e4m3fn,"], "mla", []),
        (DEEPSEEK | {"quantization_config": DEEPSEEK["quantization_config"] | {"scale_fmt": "ue8m0"}}, 8, ["e8m0/m=1,n=7168,group=128,scale_rule=round-up/", "attention/bf16/heads=16,dim=192,v_dim=128,"], "mla_decode_fp8", []),
        (quantised(type="int", dynamic=True, strategy="token"), 1, ["add_rmsnorm_dynamicquant/bf16-i8/", "gemm_scaled/bf16-i8/"], "e4m3", []),
        (quantised(type="float"), 1, ["scaled_silu_and_mul/bf16-e4m3fnuz/", "rmsnorm_staticquant/bf16-e4m3fn/", "per_token=0"], "dynamicquant", []),
        (quantised(type="float", num_bits=4, strategy="tensor_group", group_size=16), 1, ["quant_nvfp4/", "dtype.b_scale=e4m3fn,with=alpha/"], "quant_group", []),
        (quantised(type="float", num_bits=4, strategy="group", group_size=32), 1, ["quant_group/bf16-e2m1-e8m0/"], "nvfp4", []),
        (quantised(), 1, ["rmsnorm/"], "quant", ["gemm with quantised weights (compressed-tensors)"]),
        (LLAMA | {"quantization_config": {"quant_method": "new"}}, 1, ["rmsnorm/"], "quant", ["the quantisation new"]),
    ],
)  # fmt: skip
def test_a_model_has_its_own_cases(saved, config, ranks, has, has_not, lacks):
    listing = report_of("list", "cases", "--model", saved(config), "--tp", ranks, "--suite", "standard")
    ids = "\n".join(case["id"] for case in listing["cases"])
    assert [part for part in has if part not in ids] == [] and has_not not in ids
    assert listing["lacks"] == lacks


@pytest.mark.parametrize(
    ("config", "ranks", "message"),
    [
        (LLAMA | {"model_type": "bert"}, 1, "model_type is 'bert'"),
        ({"hidden_size": 8}, 1, "model_type is missing"),
        ({"d_model": 768, "ssm_cfg": {}}, 1, "ssm_cfg.layer is 'Mamba1'"),
        (LLAMA, 3, "--tp 3 does not divide num_attention_heads, which is 64"),
        (LLAMA | {"num_attention_heads": 48}, 3, "does not divide num_key_value_heads"),
        (
            {"text_config": LLAMA | {"intermediate_size": 100}},
            8,
            "does not divide text_config.intermediate_size",
        ),
        (DEEPSEEK | {"moe_intermediate_size": 36}, 8, "does not divide moe_intermediate_size"),
        (LLAMA | {"num_key_value_heads": 24}, 1, "num_key_value_heads does not divide num_attention_heads"),
        (DEEPSEEK | {"n_routed_experts": 4}, 1, "num_experts_per_tok is more than n_routed_experts"),
        (MAMBA | {"num_heads": 24}, 3, "does not divide n_groups"),
        (LLAMA | {"hidden_size": None}, 1, "hidden_size is missing"),
        (LLAMA | {"hidden_size": "8192"}, 1, "hidden_size must be a whole number"),
        (LLAMA | {"hidden_size": 10**12}, 1, "hidden_size must be a whole number from 1 to"),
        (LLAMA | {"rms_norm_eps": -1}, 1, "rms_norm_eps must be"),
        (LLAMA | {"quantization_config": 4}, 1, "quantization_config must be"),
        ("[]", 1, "no JSON object"),
        ('{"model_type": ', 1, "no JSON"),
        ("[" * 1000, 1, "nested past the limit"),
    ],
)
def test_a_bad_model_is_refused_with_its_field(saved, config, ranks, message):
    result = verify("--model", saved(config), "--tp", ranks)
    assert result.returncode == 2 and message in result.stderr and "config.json" in result.stderr


@pytest.mark.parametrize(
    "config",
    [
        QWEN | TINY | {"model_type": "qwen3", "head_dim": 32, "quantization_config": {"quant_method": "fp8"}},
        DEEPSEEK | TINY | {"moe_intermediate_size": 32, "q_lora_rank": None},
        MAMBA | {"hidden_size": 64, "num_heads": 2, "n_groups": 1, "chunk_size": 64},
    ],
    ids=lambda config: config["model_type"],
)
def test_the_built_in_kernels_pass_a_models_cases(saved, config):
    report = report_of("--model", saved(config), "--tp", 2, "--max-skipped", 0, *EMULATOR)
    assert report["summary"]["passed"] == len(report["cases"]) > 40
    assert "tensor parallelism 2" in report["model"]


def test_every_command_takes_a_model_and_none_overwrites_it(saved, tmp_path):
    path = saved("\ufeff" + json.dumps(LLAMA | TINY | {"hidden_act": "relu2"}, indent=1).replace("\n", "\r\n"))
    chosen = ("--model", tmp_path, "--op", "rmsnorm", "--dtype", "f16")
    ids = verify("list", "cases", *chosen).stdout.split()
    assert ids and all(each.startswith("rmsnorm/f16/") for each in ids)
    assert verify("golden", *chosen, "--out", tmp_path / "g.h5").stdout.startswith(f"{len(ids)} cases")
    bench = verify("bench", *chosen, *EMULATOR)
    assert bench.returncode == 0 and "kassay lacks the op: the gated activation relu2." in bench.stdout
    assert "would overwrite" in verify(*chosen, "--json", path).stderr
    assert verify("--tp", 2).returncode == verify("--model", path, "--case", "silu").returncode == 2
