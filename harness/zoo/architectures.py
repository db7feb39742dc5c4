"""Real architectures, tiny and with random weights."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER |= {"intermediate_size": 48}
TEXT = dict(ENCODER, vocab_size=99, max_position_embeddings=40)
DECODER = dict(TEXT, num_key_value_heads=2, use_cache=False)
PATCHES = dict(ENCODER, image_size=32, patch_size=8)


class Architecture(NamedTuple):
    module: Callable[[], nn.Module]
    # inputs(batch, growth) gives tensors by name. Any length or image size that may vary grows.
    inputs: Callable[[int, int], dict[str, torch.Tensor]]
    # Biases that a norm takes away again, so that their gradients are nothing but rounding.
    cancelled: tuple[str, ...] = ()

    def built(self):
        """Every weight that is not frozen is jittered, as after training, so no two are equal."""
        torch.manual_seed(0)
        module, noise = self.module(), torch.Generator().manual_seed(1)
        frozen = [name for name, x in module.named_parameters() if not x.requires_grad]
        for name, value in module.state_dict().items():
            if value.is_floating_point() and name not in frozen:
                value += (0.05 * torch.randn(value.shape, generator=noise)).clamp(-0.2, 0.2)
        return module.eval()


class Net(nn.Module):
    """Named layers, and a function of them and the inputs."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def tokens(batch, length):
    return torch.randint(3, 98, (batch, length))


def text(batch, growth):
    mask = torch.ones(batch, 9 + 4 * growth, dtype=torch.int64)
    mask[1:, 6:] = 0
    return {"input_ids": tokens(*mask.shape), "attention_mask": mask}


def translation(batch, growth):
    return text(batch, growth) | {"decoder_input_ids": tokens(batch, 5 + 2 * growth)}


def speech(batch, growth):
    decoded = {f"decoder_{name}": x for name, x in text(batch, growth).items()}
    return {"input_features": torch.randn(batch, 8, 20), **decoded}


def sound(batch, growth):
    return {"input_values": torch.randn(batch, 200 + 37 * growth)}


def images(side=32, taller=0, wider=0):
    return lambda batch, growth: {
        "pixel_values": torch.randn(batch, 3, side + taller * growth, side + wider * growth)
    }


def graphs(batch, growth):
    nodes, edges = 6 + growth, 14 + 3 * growth
    return {"nodes": torch.randn(batch, nodes, 4), "edges": torch.randint(nodes, (batch, edges, 2))}


def sentences(batch, growth):
    return {"tokens": tokens(batch, 9 + 4 * growth)}


def series(batch, growth):
    return {"series": torch.randn(batch, 7 + 3 * growth, 4)}


def clicks(batch, growth):
    return {"dense": torch.randn(batch, 5), "bags": tokens(batch, 4 + growth)}


def transformer(family, kind, inputs, field="logits", **settings):
    def module():
        # The import takes seconds, which only the tests that need it should pay.
        import transformers

        def forward(m, *given):
            return m.model(**dict(zip(names, given, strict=True)))[field]

        config = getattr(transformers, f"{family}Config")(**settings)
        model, names = getattr(transformers, family + kind)(config), list(inputs(1, 0))
        return Net(forward, model=model)

    return Architecture(module, inputs)


def block(before, after, stride=1, activation=nn.ReLU):
    convolution = nn.Conv2d(before, after, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), activation())


def unet():
    def forward(m, x):
        a = m.a(x)
        b = m.b(functional.max_pool2d(a, 2))
        b = m.d(torch.cat([m.up(m.c(functional.max_pool2d(b, 2))), b], 1))
        return m.out(torch.cat([functional.interpolate(b, scale_factor=2, mode="bilinear"), a], 1))

    down = {"a": block(3, 4), "b": block(4, 8), "c": block(8, 16)}
    up = {"up": nn.ConvTranspose2d(16, 8, 2, 2), "d": block(16, 8), "out": nn.Conv2d(12, 2, 1)}
    return Net(forward, **down, **up)


def yolo():
    def forward(m, x):
        fine = m.stem(x)
        coarse = m.down(fine)
        coarse = m.mix(torch.cat([coarse, functional.max_pool2d(coarse, 5, 1, 2)], 1))
        fine = m.neck(torch.cat([functional.interpolate(coarse, scale_factor=2.0), fine], 1))
        levels = [m.head(level).flatten(2) for level in (fine, coarse)]
        box, score = torch.cat(levels, 2).split([16, 3], 1)
        box = (box.unflatten(1, (4, 4)).softmax(2) * torch.arange(4.0)[:, None]).sum(2)
        return torch.cat([box, score.sigmoid()], 1)

    sizes = {"stem": (3, 8, 2), "down": (8, 8, 2), "mix": (16, 8, 1), "neck": (16, 8, 1)}
    head = nn.Conv2d(8, 19, 1)
    return Net(forward, head=head, **{name: block(*x, nn.SiLU) for name, x in sizes.items()})


def siren():
    def forward(m, x):
        return m.c(torch.sin(m.b(torch.sin(30 * m.a(x)))))

    return Net(forward, a=nn.Linear(2, 16), b=nn.Linear(16, 16), c=nn.Linear(16, 1))


def gnn():
    def forward(m, x, edges):
        source, target = (edges[..., k, None].expand(-1, -1, 8) for k in (0, 1))
        h = m.a(x)
        messages = torch.zeros_like(h).scatter_add(1, target, h.gather(1, source))
        return m.b(functional.relu(h + messages)).mean(1)

    return Net(forward, a=nn.Linear(4, 8), b=nn.Linear(8, 3))


def style():
    def layer(before, after, stride):
        convolution = nn.Conv2d(before, after, 3, stride)
        return nn.ReflectionPad2d(1), convolution, nn.InstanceNorm2d(after, affine=True), nn.ReLU()

    layers = *layer(3, 8, 2), *layer(8, 8, 1), nn.Upsample(scale_factor=2), *layer(8, 4, 1)
    return Net(lambda m, x: m.body(x), body=nn.Sequential(*layers, nn.Conv2d(4, 3, 1)))


def lstm():
    def forward(m, x):
        return m.out(m.rnn(m.table(x))[0])

    rnn = nn.LSTM(8, 12, 2, batch_first=True, bidirectional=True)
    return Net(forward, table=nn.Embedding(99, 8, padding_idx=0), rnn=rnn, out=nn.Linear(24, 5))


def gru():
    def forward(m, x):
        return m.out(m.rnn(x)[1][-1])

    return Net(forward, rnn=nn.GRU(4, 12, batch_first=True), out=nn.Linear(12, 1))


def dlrm():
    def forward(m, dense, bags):
        both = torch.stack([m.bottom(dense), m.bag(bags)], 1)
        return m.top(torch.cat([both.flatten(1), (both @ both.transpose(1, 2)).flatten(1)], 1))

    return Net(forward, bottom=nn.Linear(5, 8), bag=nn.EmbeddingBag(99, 8), top=nn.Linear(20, 1))


# fmt: off
ZOO = {
    "bert": transformer("Bert", "ForSequenceClassification", text, **TEXT),
    "roberta": transformer("Roberta", "ForMaskedLM", text, **TEXT),
    "distilbert": transformer(
        "DistilBert", "ForTokenClassification", text,
        vocab_size=99, dim=32, n_layers=2, n_heads=4, hidden_dim=48,
    ),
    "deberta_v2": transformer(
        "DebertaV2", "ForSequenceClassification", text, **TEXT, pooler_hidden_size=32,
        relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"],
    ),
    "gpt2": transformer(
        "GPT2", "LMHeadModel", text, vocab_size=99, n_embd=32, n_layer=2, n_head=4,
        n_positions=40, use_cache=False, bos_token_id=1, eos_token_id=2,
    ),
    "llama": transformer("Llama", "ForCausalLM", text, **DECODER),
    "qwen2": transformer("Qwen2", "ForCausalLM", text, **DECODER, tie_word_embeddings=True),
    "t5": transformer(
        "T5", "ForConditionalGeneration", translation, vocab_size=99, d_model=32, d_kv=8, d_ff=48,
        num_layers=2, num_heads=4, use_cache=False, attn_implementation="eager",
    ),
    "vit": transformer("ViT", "ForImageClassification", images(), **PATCHES),
    "swin": transformer(
        "Swin", "ForImageClassification", images(), image_size=32, patch_size=2, embed_dim=8,
        depths=[2, 2], num_heads=[2, 2], window_size=4, attn_implementation="eager",
    ),
    "convnext": transformer(
        "ConvNext", "ForImageClassification", images(32, 8, 3),
        num_stages=2, hidden_sizes=[8, 16], depths=[1, 1],
    ),
    # Its padding depends on the size modulo each stride, which an export fixes.
    "mobilenet_v2": transformer(
        "MobileNetV2", "ForImageClassification", images(32, 32, 32),
        image_size=32, depth_multiplier=0.25, initializer_range=0.2,
    ),
    "resnet": transformer(
        "ResNet", "ForImageClassification", images(32, 8, 3),
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1],
    ),
    "segformer": transformer(
        "Segformer", "ForSemanticSegmentation", images(32, 8, 16), num_encoder_blocks=2,
        depths=[1, 1], sr_ratios=[2, 1], hidden_sizes=[8, 16], patch_sizes=[7, 3], strides=[4, 2],
        num_attention_heads=[1, 2], mlp_ratios=[2, 2], decoder_hidden_size=16,
    ),
    "clip": transformer(
        "CLIP", "Model", lambda *sizes: text(*sizes) | images()(*sizes), "logits_per_image",
        projection_dim=16, text_config=dict(TEXT, bos_token_id=1, eos_token_id=2),
        vision_config=PATCHES,
    ),
    "whisper": transformer(
        "Whisper", "ForConditionalGeneration", speech, vocab_size=99, num_mel_bins=8, d_model=32,
        encoder_layers=1, decoder_layers=1, encoder_attention_heads=4, decoder_attention_heads=4,
        encoder_ffn_dim=48, decoder_ffn_dim=48, max_source_positions=10, max_target_positions=20,
        pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1, use_cache=False,
    ),
    "wav2vec2": transformer(
        "Wav2Vec2", "ForCTC", sound, **ENCODER, conv_dim=[8, 8], conv_stride=[5, 2],
        conv_kernel=[10, 3], num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2,
    ),
    "unet": Architecture(unet, images(16, 4, 8)),
    "yolo": Architecture(yolo, images(16, 4, 8)),
    "siren": Architecture(siren, lambda batch, growth: {"points": torch.rand(batch, 2)}),
    "lstm": Architecture(lstm, sentences),
    "gru": Architecture(gru, series),
    "dlrm": Architecture(dlrm, clicks),
    "gnn": Architecture(gnn, graphs),
    "style": Architecture(style, images(16, 3, 8), ("body.1.bias", "body.5.bias", "body.10.bias")),
}
# fmt: on
