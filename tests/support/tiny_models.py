"""Seeded miniatures of the pretrained models, saved as the hub's are, so that the real loading code runs on them."""

import json
import string
from functools import partial

import numpy as np
import timm
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from arca.extract.detectors.yolov3 import (
    DARKNET_PRIORS,
    REFCLIP_PRIORS,
    STRIDES,
    WIDTHS,
    Conv,
    Darknet,
    GuidedHead,
    PlainHead,
)

LABELS = {"id2label": {0: "cat", 1: "dog", 2: "cup"}}
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 14, "image_size": 56}
PIECES = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "left",
    "dog",
    *string.ascii_lowercase,
    *(f"##{c}" for c in string.ascii_lowercase),
]


def save_detr(folder, family="detr", first_width=8):
    stages = {"out_features": ["stage2", "stage3", "stage4"] if family == "deformable_detr" else ["stage4"]}
    widths = [first_width, 16, 16, 32]
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=widths, depths=[1] * 4, **stages)
    layers = {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    sizes = {"hidden_size": 64 if family == "deformable_detr" else 32, "num_queries": 24, "init_std": 0.3}
    model = _detector(family, backbone_config=backbone, **sizes, **layers)
    for name, buffer in model.named_buffers():
        if "normalization" in name:
            buffer.uniform_(0.2, 0.8)  # so that folding batch norm has something to get wrong
    return _save_vision_model(model, folder, size=800)


def save_rt_detr(folder, family):
    stages = {"out_indices": [2, 3, 4], "hidden_sizes": [8, 16, 16, 32], "embedding_size": 8, "depths": [1] * 4}
    channels = {"encoder_in_channels": [16, 16, 32], "decoder_in_channels": [32] * 3, "encoder_hidden_dim": 32}
    sizes = {"d_model": 32, "num_queries": 24, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    model = _detector(family, backbone_config=transformers.RTDetrResNetConfig(**stages), **channels, **sizes)
    return _save_vision_model(model, folder, do_normalize=False, size={"height": 640, "width": 640})


def save_vit_detr(folder, family):
    vit = VIT | {"patch_size": 16, "image_size": (96, 96) if family == "yolos" else 96}
    if family == "yolos":
        return _save_vision_model(_detector(family, **vit, intermediate_size=16, num_detection_tokens=24), folder)
    kind = type(transformers.AutoConfig.for_model(family).backbone_config)
    sizes = {"d_model": 32, "num_queries": 12, "decoder_layers": 2, "decoder_ffn_dim": 32, "group_detr": 1}
    scales = {"projector_scale_factors": [1.0]} if family == "lw_detr" else {}
    model = _detector(family, backbone_config=kind(**vit, num_windows=1, out_indices=[1]), **sizes, **scales)
    return _save_vision_model(model, folder, size={"height": 96, "width": 96})


def save_owlv2(folder):
    tower = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.Owlv2Config(text_config=tower, vision_config=tower | {"image_size": 64}, projection_dim=16)
    model = transformers.Owlv2ForObjectDetection(config)
    for head in (model.box_head, model.objectness_head):
        for weight in head.parameters():
            torch.nn.init.normal_(weight, std=0.05)  # so that each patch proposes about itself
    return _save_vision_model(model, folder)


def save_darknet(path):
    """At full size: the file says nothing of its shapes."""
    network = Darknet(list(map(PlainHead, WIDTHS, DARKNET_PRIORS, STRIDES, strict=True)), pooling=False)
    with path.open("wb") as file:
        file.write(np.array([0, 2, 0, 0, 0], "<i4").tobytes())
        for layer in network.modules():
            if isinstance(layer, torch.nn.Conv2d):
                before = _batch_norm(layer).values() if isinstance(layer, Conv) else [layer.bias]
                file.writelines(values.detach().numpy().tobytes() for values in (*before, layer.weight))
    return path


def save_refclip(path):
    head = GuidedHead(WIDTHS[0], REFCLIP_PRIORS, STRIDES[0])
    state = {f"module_list.19.{name}": tensor for name, tensor in head.state_dict().items()}
    layers = (layer for layer in Darknet([None] * 3, pooling=True).modules() if isinstance(layer, Conv))
    for number, layer in enumerate(layers):
        tensors = {"conv.weight": layer.weight, **{f"batch_norm.{k}": each for k, each in _batch_norm(layer).items()}}
        state |= {f"module_list.0.{number}.{name}": tensor.detach() for name, tensor in tensors.items()}
    torch.save(state, path)
    return path


def save_dinov2(folder, family="dinov2", width=16):
    config = transformers.AutoConfig.for_model(family, **VIT | {"hidden_size": width})
    return _save_vision_model(transformers.AutoModel.from_config(config), folder)


def save_clip(folder, whole):
    tower = VIT | {"intermediate_size": 16}
    if whole:
        text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=tower))
    else:
        model = transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**tower))
    return _save_vision_model(model, folder)


def save_depth_anything(folder):
    layers = {"num_hidden_layers": 4, "out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
    sizes = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [4, 4, 8, 8], "fusion_hidden_size": 8}
    config = transformers.DepthAnythingConfig(backbone_config=transformers.Dinov2Config(**VIT | layers), **sizes)
    model = transformers.DepthAnythingForDepthEstimation(config)
    for layer in [*model.neck.modules(), *model.head.modules()]:
        if hasattr(layer, "weight"):
            layer.reset_parameters()  # as transformers starts them, the depth is flat
    torch.nn.init.ones_(model.head.conv3.bias)
    return _save_vision_model(model, folder)


def save_sam2(folder):
    stages = {"blocks_per_stage": [1] * 4, "embed_dim_per_stage": [4, 8, 16, 32], "global_attention_blocks": []}
    backbone = {"model_type": "sam2_hiera_det_model", "hidden_size": 4, "num_attention_heads_per_stage": [1] * 4}
    vision = {"backbone_config": backbone | stages, "backbone_channel_list": [32, 16, 8, 4], "fpn_hidden_size": 32}
    decoder = {"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 1, "iou_head_hidden_dim": 8}
    parts = {"vision_config": vision, "prompt_encoder_config": {"hidden_size": 32}, "mask_decoder_config": decoder}
    model = transformers.Sam2Model(transformers.Sam2Config(**parts))
    for layer in model.modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()  # as transformers starts them, the masks hardly depend on the photo or the box
    return _save_vision_model(model, folder)


def save_timm(folder, architecture):
    timm.models.save_for_hf(timm.create_model(architecture), folder, safe_serialization=True)
    return folder


def save_bert(folder):
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(PIECES), **sizes)).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordPiece({piece: number for number, piece in enumerate(PIECES)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(PIECES[:3])
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    tokenizer.enable_padding(length=8)  # as MiniLM's has
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def save_encoder(folder):
    """Cased, and with a few Chinese characters, as the multilingual preset's is."""
    pieces = [*PIECES, "[SEP]", "Dog", *string.ascii_uppercase, *"左边的狗长颈鹿"]
    config = transformers.DistilBertConfig(vocab_size=len(pieces), dim=20, n_layers=1, n_heads=2, hidden_dim=8)
    transformers.DistilBertModel(config).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordPiece({piece: number for number, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens([*PIECES[:3], "[SEP]"])
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", pieces.index("[SEP]")), ("[CLS]", 2))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


SAVERS = {
    **{name: partial(save_detr, family=name) for name in ("detr", "conditional_detr", "dab-detr", "deformable_detr")},
    **{name: partial(save_rt_detr, family=name) for name in ("rt_detr", "rt_detr_v2", "d_fine", "deimv2")},
    **{name: partial(save_vit_detr, family=name) for name in ("lw_detr", "rf_detr", "yolos")},
    **{name: partial(save_dinov2, family=name) for name in ("dinov2", "dinov2_with_registers")},
    "table-transformer": partial(save_detr, family="table-transformer"),
    "owlv2": save_owlv2,
    "sam2": save_sam2,
    "yolov3-darknet": save_darknet,
    "yolov3-refclip": save_refclip,
    "clip": partial(save_clip, whole=True),
    "clip_vision_model": partial(save_clip, whole=False),
    "depth_anything": save_depth_anything,
    "timm": partial(save_timm, architecture="test_resnet"),
    "timm-vit": partial(save_timm, architecture="test_vit"),
    "timm-channels-last": partial(save_timm, architecture="test_mambaout"),
    "timm-pit": partial(save_timm, architecture="pit_ti_224"),
    "timm-two-branches": partial(save_timm, architecture="crossvit_tiny_240"),
    "bert": save_bert,
    "encoder": save_encoder,
    "wider-detr": partial(save_detr, first_width=16),
    "other-detr": save_detr,
    "other-dinov2": partial(save_dinov2, width=24),
    "other-bert": save_bert,
}


class Models(dict):
    """Each model's folder or file, saved when it is first asked for."""

    def __init__(self, root):
        self.root = root

    def __missing__(self, name):
        torch.manual_seed(name.startswith("other"))
        self[name] = SAVERS[name](self.root / (name if name.startswith("other") else f"tiny-{name}"))
        return self[name]


def _detector(family, **sizes):
    config = transformers.AutoConfig.for_model(family, **LABELS, **sizes)
    return transformers.AutoModelForObjectDetection.from_config(config)


def _batch_norm(layer):
    """In the order of Darknet's file. The gain keeps the signal alive through all layers."""
    values = {"bias": 0.0, "weight": 1.9, "running_mean": 0.0, "running_var": 1.0}
    return {name: torch.full((layer.out_channels,), value) for name, value in values.items()}


def _save_vision_model(model, folder, **preprocessing):
    model.save_pretrained(folder)
    statistics = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    (folder / "preprocessor_config.json").write_text(json.dumps(statistics | preprocessing))
    return folder
