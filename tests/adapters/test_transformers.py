"""convert(), on transformers' models."""

import contextlib
import copy
import inspect
import pickle
import re
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
import torch
from support import events_of, saved_bytes
from torch.testing import assert_close

from detops_torch import convert, explain, install, jit, revert
from detops_torch._switch import sources
from detops_torch._switch.steps import Converted

tf = pytest.importorskip("transformers")
from transformers_models import CONFIGS, SEGMENTING, inputs_for, tiny_model  # noqa: E402

from detops_torch.adapters import transformers as adapter  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:detops")
# One family for each way in which they hold the code.
every_kind = pytest.mark.parametrize(
    "family", ["DeformableDetr", "DFine", "RTDetrV2", "Mask2Former"]
)
OURS, STOCK = "detops::multi_scale_deformable_attention", "aten::grid_sampler_2d"


def predictions(model, family):
    output = model(**inputs_for(family))
    if family in SEGMENTING:
        return output.class_queries_logits, output.masks_queries_logits
    if family == "OmDetTurbo":
        return output.decoder_class_logits, output.decoder_coord_logits
    return output.logits.clamp(min=-99), output[
        next(key for key in output if key.startswith("pred_"))
    ]


def samplers_run_by(model, family):
    return events_of(lambda: predictions(model, family)) & {OURS, STOCK}


def loss_and_gradients(model, family):
    torch.manual_seed(1)
    inputs = inputs_for(family, labelled=True)
    if any("labels" in key for key in inputs):
        loss = model.train()(**inputs).loss
    else:
        loss = sum(tensor.square().mean() for tensor in predictions(model, family))
    loss.backward()
    return {"loss": loss} | {k: p.grad for k, p in model.named_parameters() if p.grad is not None}


def assert_same_training(converted, stock, family):
    actual, expected = (loss_and_gradients(model, family) for model in (converted, stock))
    largest = max(gradient.abs().max().item() for gradient in [*expected.values()][1:])
    assert_close(actual, expected, rtol=1e-3, atol=1e-3 * largest)
    for name in (
        name for name in expected if re.search("sampling_offsets|attention_weights", name)
    ):
        assert_close(
            actual[name], expected[name], rtol=0, atol=1e-2 * expected[name].abs().max().item()
        )


def test_every_family_is_tested():
    files = Path(tf.__file__).parent.glob("models/*/modeling_*.py")
    pattern = "class MultiScaleDeformableAttention|def multi_scale_deformable_attention"
    found = {
        file.parent.name.replace("_", "") for file in files if re.search(pattern, file.read_text())
    }
    assert found == {family.lower() for family in CONFIGS}


@pytest.mark.parametrize("family", CONFIGS)
def test_same_outputs_loss_and_gradients(family):
    stock = tiny_model(family)
    converted = convert(copy.deepcopy(stock))
    with torch.no_grad():
        assert samplers_run_by(converted, family) == {OURS}
        assert samplers_run_by(stock, family) == {STOCK}
        assert_close(
            predictions(converted, family), predictions(stock, family), rtol=1e-3, atol=1e-4
        )
    assert_same_training(converted, stock, family)


@pytest.mark.parametrize("family", ["DFine", "RTDetrV2"])
def test_discrete_method(family):
    stock = tiny_model(family, decoder_method="discrete")
    converted = convert(copy.deepcopy(stock))
    assert samplers_run_by(converted, family) == {OURS}
    assert_same_training(converted, stock, family)


@every_kind
@torch.no_grad()
def test_saving_pickling_and_reverting(family, tmp_path):
    model = tiny_model(family)
    keys, expected = list(model.state_dict()), predictions(model, family)
    assert list(convert(model).state_dict()) == keys
    assert "DeformableAttention): runs on detops\n" in explain(model) + "\n"

    assert b"detops" not in (saved := pickle.dumps(convert(tiny_model(family))))
    assert samplers_run_by(pickle.loads(saved), family) == {STOCK}
    model.save_pretrained(tmp_path)
    for other in (type(model).from_pretrained(tmp_path), revert(model)):
        assert samplers_run_by(other, family) == {STOCK}
        assert_close(predictions(other, family), expected)


@pytest.mark.parametrize("family", CONFIGS)
@torch.no_grad()
def test_install_reaches_a_model_that_was_made_before(family):
    model = tiny_model(family)
    expected = predictions(model, family)
    with install():
        assert samplers_run_by(model, family) == {OURS}
        assert_close(predictions(model, family), expected, rtol=1e-3, atol=1e-3, check_stride=True)
        assert "DeformableAttention): runs on detops through install()" in explain(model)
    assert samplers_run_by(model, family) == {STOCK}


@every_kind
def test_install_trains_and_saves_as_stock(family):
    model = tiny_model(family)
    saved, expected = saved_bytes(model), loss_and_gradients(copy.deepcopy(model), family)
    with install():
        assert saved_bytes(model) == saved
        actual = loss_and_gradients(model, family)
    largest = max(gradient.abs().max().item() for gradient in [*expected.values()][1:])
    assert_close(actual, expected, rtol=1e-3, atol=1e-3 * largest, check_stride=True)


def attention_of(model):
    return next(m for m in model.modules() if isinstance(m, Converted))


@every_kind
@torch.no_grad()
def test_patches_keep_running(family):
    model = convert(tiny_model(family))
    module = attention_of(model)
    stock = type(module).__bases__[0]
    places = [(torch.nn.functional, "grid_sample"), (stock, "forward")]
    if family == "DFine":
        places.append((module, "ms_deformable_attn_core"))
    elif family != "DeformableDetr":
        home = sys.modules[stock.__module__]
        places += [(home, name) for name in adapter._FUNCTIONS if hasattr(home, name)]

    for owner, name in places:
        original, calls = getattr(owner, name), []

        def patch(*args, original=original, calls=calls, **kwargs):
            return calls.append(1) or original(*args, **kwargs)

        with mock.patch.object(owner, name, patch):
            with pytest.warns(UserWarning, match=f"left your own code alone in: .*{name}"):
                convert(model)
            assert STOCK in samplers_run_by(model, family) and calls
            assert f"{name} is your own" in explain(model)
            with install():
                calls.clear()
                predictions(revert(model), family)
                assert calls
            with pytest.warns(UserWarning, match="left your own code alone"):
                convert(model)
        assert samplers_run_by(model, family) == {OURS}


@every_kind
@pytest.mark.parametrize("missing", [False, True], ids=["changed", "without source"])
@torch.no_grad()
def test_an_unknown_version_runs_as_stock(family, missing, monkeypatch, request):
    model, source = revert(tiny_model(family)), inspect.getsource  # which loads our steps

    def changed(home):
        return source(home).replace("2 * s", "3 * s")

    monkeypatch.setattr(
        inspect, "getsource", mock.Mock(side_effect=OSError if missing else changed)
    )
    for cached in (sources.fingerprint, sources.definitions):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    with pytest.warns(UserWarning, match="not a version that detops has been tested with"):
        convert(model)
    assert samplers_run_by(model, family) == {STOCK}
    assert re.search(r"forward runs as stock, because \S+ is not a version", explain(model))


@every_kind
def test_keeps_its_signature_and_advises_a_real_base(family):
    module = attention_of(convert(tiny_model(family)))
    ours, stock = type(module).__mro__[:2]
    assert inspect.signature(ours.forward) == inspect.signature(stock.forward)
    module.__class__ = type("Own", (stock,), {})
    assert getattr(adapter, re.search(r"transformers\.(\w+) instead", explain(module))[1]) is ours


@every_kind
@torch.no_grad()
def test_autocast_gives_the_stock_dtypes(family):
    model = convert(tiny_model(family))
    module, seen = attention_of(model), []
    module.register_forward_hook(lambda _, *call: seen.append(call), with_kwargs=True)
    with torch.autocast("cpu", torch.bfloat16):
        predictions(model, family)
        args, kwargs, output = seen[0]
        assert_close(output, revert(module)(*args, **kwargs), rtol=2e-2, atol=2e-2)


@every_kind
@torch.no_grad()
def test_compiles_and_exports_on_detops(family):
    model = convert(tiny_model(family))
    module, seen, graphs = attention_of(model), [], []
    with module.register_forward_hook(lambda _, *call: seen.append(call), with_kwargs=True):
        predictions(model, family)
    args, kwargs, expected = seen[0]
    try:
        torch.compile(revert(copy.deepcopy(module)), fullgraph=True, backend="eager")(
            *args, **kwargs
        )
    except RuntimeError:
        pytest.skip("this torch cannot compile the stock module either")
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    assert_close(compiled(*args, **kwargs), expected)
    program = torch.export.export(module, args, kwargs)
    assert_close(program.module()(*args, **kwargs), expected)
    assert all("detops.multi_scale" in str(graph.graph) for graph in (*graphs, program))


def test_the_hessian_of_attention_is_stocks():
    stock = next(
        m for m in tiny_model("DeformableDetr").modules() if type(m).__name__ == adapter._MODULE
    )
    value, places, weights = (
        torch.rand(1, 6, 1, 2),
        torch.rand(1, 2, 1, 1, 2, 2),
        torch.rand(1, 2, 1, 1, 2),
    )

    def energy(module, places, weights):
        return module(value, None, [(2, 3)], None, places, weights, 64).square().sum()

    actual = torch.func.hessian(energy, (1, 2))(convert(copy.deepcopy(stock)), places, weights)
    assert_close(actual[1][1], torch.func.hessian(energy, 2)(stock, places, weights))
    assert_close(actual[0][1], actual[1][0].permute(*range(5, 11), *range(5)))
    assert actual[0][0].any()


def test_the_discrete_method_reads_stocks_pixels_in_half_precision():
    stock = tf.models.rt_detr_v2.modeling_rt_detr_v2.multi_scale_deformable_attention_v2
    value, places = (
        torch.randn(1, 80 * 70 + 35, 1, 2).bfloat16(),
        torch.rand(1, 500, 1, 2, 2).bfloat16(),
    )
    arguments = (
        value,
        [(80, 70), (5, 7)],
        places,
        torch.ones(1, 500, 1, 2).bfloat16(),
        [1, 1],
        "discrete",
    )
    expected = stock(*arguments)
    with install():
        assert OURS in events_of(lambda: assert_close(stock(*arguments), expected))


def test_explain_names_a_kernel_from_the_hub(monkeypatch):
    model = convert(tiny_model("DeformableDetr"))
    module = attention_of(model)
    monkeypatch.setattr(
        type(module), "kernel_layer_name", "MultiScaleDeformableAttention", raising=False
    )
    module.forward = types.MethodType(lambda *_: None, module)  # as `kernels.kernelize` sets it
    assert "kernel from the Hub; pass use_kernels=False" in explain(model)


def resnet(kind, **options):
    torch.manual_seed(0)
    sizes = {"embedding_size": 32, "hidden_sizes": [32, 64], "depths": [2, 1]}
    model = getattr(tf, f"{kind}Backbone")(getattr(tf, f"{kind}Config")(**sizes, **options))
    for name, tensor in model.state_dict().items():
        if name.endswith(("running_var", "running_mean")):
            tensor.uniform_(0.5, 1)
    return model.eval()


@pytest.mark.parametrize("kind", ["ResNet", "RTDetrResNet"])
@pytest.mark.parametrize("layer_type", ["basic", "bottleneck"])
@pytest.mark.parametrize("hidden_act", ["relu", "gelu"])
@pytest.mark.parametrize("frozen", [False, True])
@torch.no_grad()
def test_resnets_are_fused(kind, layer_type, hidden_act, frozen):
    stock, image = (
        resnet(kind, layer_type=layer_type, hidden_act=hidden_act),
        torch.rand(2, 3, 64, 80),
    )
    if frozen:
        tf.models.rt_detr.modeling_rt_detr.replace_batch_norm(stock)
    expected = stock(image).feature_maps
    for model, switch in (convert(copy.deepcopy(stock)), contextlib.nullcontext), (stock, install):
        with switch():
            assert_close(
                model(image).feature_maps, expected, rtol=1e-4, atol=1e-4, check_stride=True
            )
            events = events_of(lambda model=model: model(image))
        assert "detops::conv2d" in events and "aten::batch_norm" not in events


@pytest.mark.parametrize("hidden_act", ["relu", "tanh"])
@torch.no_grad()
def test_converted_blocks_script(hidden_act):
    stock, maps = (
        resnet("ResNet", hidden_act=hidden_act).encoder.stages[0],
        torch.rand(1, 32, 20, 20),
    )
    scripted = jit.script(convert(copy.deepcopy(stock)))
    assert "detops::conv2d" in str(scripted.inlined_graph)
    assert_close(scripted(maps), stock(maps), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_a_hook_within_a_block_still_runs():
    stock, image = resnet("ResNet"), torch.rand(1, 3, 64, 80)
    stock.encoder.stages[0].layers[0].layer[-1].register_forward_hook(lambda *call: 2 * call[2])
    expected = stock(image).feature_maps
    assert_close(convert(stock)(image).feature_maps, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@torch.no_grad()
def test_a_trained_detr_finds_the_same_in_a_photograph():
    from skimage import data

    try:
        model = tf.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    except OSError as refusal:
        pytest.skip(f"the weights cannot be downloaded: {refusal}")
    image = (torch.tensor(data.chelsea()).permute(2, 0, 1)[None].contiguous() / 255 - 0.45) / 0.225
    expected = model(image)
    with install():
        actual, events = model(image), events_of(lambda: model(image))
    assert "detops route: Winograd" in events
    assert_close(actual.logits, expected.logits, rtol=0, atol=1e-3)
    assert_close(actual.pred_boxes, expected.pred_boxes, rtol=0, atol=1e-4)
    scores = actual.logits[0].softmax(1)[:, :-1].amax(0)
    assert model.config.id2label[int(scores.argmax())] == "cat" and scores.max() > 0.9
