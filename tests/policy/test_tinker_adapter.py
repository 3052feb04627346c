import json
import re
import shutil
from functools import cache
from pathlib import Path

import pytest
import safetensors.torch
import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from tests.support.tinker_adapters import (
    ALPHA,
    CONFIG,
    RANK,
    WEIGHTS,
    random_adapter,
    save_adapter,
    save_base,
    tensor_name,
)
from trainsmith.errors import TrainsmithError
from trainsmith.models.loading import locate
from trainsmith.policy.tinker.adapter import convert_to_peft

TOKENS = torch.randint(50, (2, 24), generator=torch.Generator().manual_seed(2))
EXPERTS, LINEAR = "layers.0.mlp.experts", "layers.0.linear_attn"


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    return cache(lambda kind, tied=False: save_base(kind, tmp_path_factory.mktemp(kind), tied))


@pytest.fixture
def base(bases):
    return bases("qwen3_5_moe")


@pytest.fixture
def target(tmp_path):
    (tmp_path / "target").mkdir()
    return tmp_path / "target"


@pytest.fixture
def convert(tmp_path, target):
    def convert(base, tensors):
        convert_to_peft(save_adapter(tmp_path / "source", tensors), target, base)
        return target

    return convert


@pytest.fixture
def merge(tmp_path, monkeypatch):
    monkeypatch.setenv("TINKER_TELEMETRY", "0")
    from tinker_cookbook.weights import build_hf_model

    def merge(base, tensors):
        adapter, merged = save_adapter(tmp_path / "oracle", tensors), str(tmp_path / "merged")
        build_hf_model(base_model=locate(base), adapter_path=str(adapter), output_path=merged)
        return load(merged)

    return merge


def load(name):
    model, report = AutoModelForCausalLM.from_pretrained(locate(name), output_loading_info=True)
    assert not report["missing_keys"]
    return model


def assert_same_model(base, adapter, expected):
    model = load(base)
    with torch.no_grad():
        before = model(TOKENS).logits
        model = PeftModel.from_pretrained(model, adapter)
        after, wanted = model(TOKENS).logits, expected(TOKENS).logits
    loaded = get_peft_model_state_dict(model, save_embedding_layers=False)
    torch.testing.assert_close(loaded, load_file(adapter / WEIGHTS), rtol=0, atol=0)
    torch.testing.assert_close(after, wanted, rtol=0, atol=1e-3)
    assert (after - before).abs().max() > 0.05


@pytest.mark.parametrize(
    ("kind", "shared"),
    [
        ("qwen3", True),
        ("qwen3_moe", True),
        ("qwen3_5", True),
        ("qwen3_5_moe", True),
        ("qwen3_5_moe", False),
    ],
)
def test_logits_match_the_merged_model(bases, convert, merge, kind, shared):
    base = bases(kind)
    tensors = random_adapter(base, shared)
    assert_same_model(base, convert(base, tensors), merge(base, tensors))


def test_the_main_base_has_the_layout_of_the_hub(base):
    names = load_file(Path(base, "model.safetensors"))
    assert f"model.language_model.{EXPERTS}.gate_up_proj" in names


def test_a_bundled_name_is_resolved_and_recorded_as_given(convert, merge):
    tensors = random_adapter(locate("nano-agent"))
    adapter = convert("nano-agent", tensors)
    assert json.loads((adapter / CONFIG).read_text())["base_model_name_or_path"] == "nano-agent"
    assert_same_model("nano-agent", adapter, merge("nano-agent", tensors))


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize("kind", ["qwen3", "qwen3_5"])
def test_tied_input_embeddings_are_left_alone(bases, convert, merge, kind):
    base = bases(kind, tied=True)
    tensors = random_adapter(base)
    adapter = convert(base, tensors)
    # The cookbook would add this pair to the input embeddings as well.
    a, b = (tensors.pop(tensor_name("unembed_tokens", side)) for side in "AB")
    expected = merge(base, tensors)
    assert expected.lm_head.weight is expected.get_input_embeddings().weight
    expected.lm_head.weight = torch.nn.Parameter(expected.lm_head.weight + ALPHA / RANK * b @ a)
    assert_same_model(base, adapter, expected)


@pytest.mark.parametrize("kind", ["qwen3_moe", "qwen3_5_moe"])
@pytest.mark.parametrize("trained", ["attn", r"\.experts", "w2", "w3", r"layers\.0", "mlp"])
def test_an_adapter_may_cover_only_some_layers(bases, convert, merge, kind, trained):
    base = bases(kind)
    tensors = {n: t for n, t in random_adapter(base).items() if re.search(trained, n)}
    assert_same_model(base, convert(base, tensors), merge(base, tensors))


@pytest.mark.parametrize("layer", [f"{EXPERTS}.w1", f"{LINEAR}.in_proj_k"])
def test_an_empty_pair_changes_nothing(base, convert, merge, layer):
    tensors, names = random_adapter(base), [tensor_name(layer, side) for side in "AB"]
    adapter = convert(base, tensors | {name: torch.empty(0) for name in names})
    zeros = {name: torch.zeros_like(tensors[name]) for name in names}
    assert_same_model(base, adapter, merge(base, tensors | zeros))


def test_the_dtype_is_kept_and_the_base_needs_only_its_config(base, convert, tmp_path):
    (tmp_path / "bare").mkdir()
    shutil.copy(Path(base, "config.json"), tmp_path / "bare")
    tensors = {n: t.bfloat16() for n, t in random_adapter(base).items() if "w1" not in n}
    adapter = convert(str(tmp_path / "bare"), tensors)
    assert {tensor.dtype for tensor in load_file(adapter / WEIGHTS).values()} == {torch.bfloat16}
    assert {path.name for path in adapter.iterdir()} == {WEIGHTS, CONFIG}
    assert (adapter / WEIGHTS).stat().st_mode == (adapter / CONFIG).stat().st_mode


@pytest.mark.parametrize(
    ("layer", "side", "spoil"),
    [
        pytest.param("unembed_tokens", "B", lambda t: t[1:], id="vocabulary"),
        pytest.param(f"{LINEAR}.in_proj_k", "B", lambda t: t[1:], id="rows"),
        pytest.param(f"{LINEAR}.out_proj", "A", lambda t: t[1:], id="rank"),
        pytest.param(f"{LINEAR}.out_proj", "A", lambda t: t[None], id="stacked"),
        pytest.param(f"{LINEAR}.out_proj", "A", lambda t: t * torch.nan, id="nan"),
        pytest.param(f"{LINEAR}.out_proj", "A", lambda t: t.int(), id="integers"),
        pytest.param(f"{EXPERTS}.w1", "B", lambda t: t[1:], id="experts"),
        pytest.param(f"{EXPERTS}.w2", "A", lambda t: t[:1], id="both shared"),
        pytest.param(f"{EXPERTS}.w1", "A", lambda t: t[0], id="flat"),
        pytest.param(f"{EXPERTS}.w3", "B", lambda t: t[:0], id="half empty"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(base, convert, target, layer, side, spoil):
    tensors, name = random_adapter(base), tensor_name(layer, side)
    with pytest.raises(TrainsmithError, match=re.escape(name)):
        convert(base, tensors | {name: spoil(tensors[name])})
    assert not list(target.iterdir())


@pytest.mark.parametrize(
    "names",
    [
        [tensor_name("layers.9.self_attn.q_proj", side) for side in "AB"],
        [tensor_name(f"{EXPERTS}.w4", side) for side in "AB"],
        [tensor_name("embed_tokens", side) for side in "AB"],
        [tensor_name(f"{LINEAR}.in_proj_a", "A")],
        [tensor_name(f"{LINEAR}.in_proj_a", "B")],
        ["base_model.model.model.norm.weight"],
    ],
)
def test_a_tensor_without_a_place_is_named(base, convert, target, names):
    with pytest.raises(TrainsmithError, match=re.escape(names[0])):
        convert(base, random_adapter(base) | {name: torch.ones(RANK, 32) for name in names})
    assert not list(target.iterdir())


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (WEIGHTS, None),
        (WEIGHTS, b"not tensors"),
        (WEIGHTS, safetensors.torch.save({})),
        (CONFIG, None),
        (CONFIG, b"{"),
        (CONFIG, b"[]"),
        (CONFIG, b'{"r": 3}'),
        (CONFIG, b'{"r": 0, "lora_alpha": 5}'),
        (CONFIG, b'{"r": 3, "lora_alpha": 5, "use_rslora": true}'),
    ],
)
def test_a_missing_or_damaged_file_is_named(base, tmp_path, target, file, content):
    source = save_adapter(tmp_path / "source", random_adapter(base))
    (source / file).unlink()
    if content is not None:
        (source / file).write_bytes(content)
    with pytest.raises(TrainsmithError, match=re.escape(str(source / file))):
        convert_to_peft(source, target, base)
    assert not list(target.iterdir())


def test_a_base_without_a_config_is_named(base, convert, tmp_path):
    with pytest.raises(TrainsmithError, match=re.escape(f"config of '{tmp_path}'")):
        convert(str(tmp_path), random_adapter(base))


def test_a_failed_write_leaves_nothing(base, convert, target, monkeypatch):
    def fill_the_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(safetensors.torch, "save_file", fill_the_disk)
    with pytest.raises(TrainsmithError, match="No space left"):
        convert(base, random_adapter(base))
    assert not list(target.iterdir())
