"""Seeded miniatures of the pretrained models, saved as the hub's are, so that the real loading code runs on them."""

import json
import string

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    BertConfig,
    BertModel,
    DetrConfig,
    DetrForObjectDetection,
    Dinov2Config,
    Dinov2Model,
    ResNetConfig,
)

PIECES = ["[PAD]", "[UNK]", "left", "dog", *string.ascii_lowercase, *(f"##{c}" for c in string.ascii_lowercase)]


def save_detr(folder, seed):
    torch.manual_seed(seed)
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4, out_features=["stage4"])
    layers = {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    labels = {"id2label": {0: "cat", 1: "dog", 2: "cup"}}
    config = DetrConfig(backbone_config=backbone, d_model=32, num_queries=24, init_std=0.3, **layers, **labels)
    model = DetrForObjectDetection(config)
    for name, buffer in model.named_buffers():
        if "normalization" in name:
            buffer.uniform_(0.2, 0.8)  # so that folding batch norm has something to get wrong
    return _save_vision_model(model, folder)


def save_dinov2(folder, seed, width):
    torch.manual_seed(seed)
    config = Dinov2Config(hidden_size=width, num_hidden_layers=1, num_attention_heads=2, patch_size=14, image_size=56)
    return _save_vision_model(Dinov2Model(config), folder)


def save_bert(folder, seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(PIECES), **sizes)).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordPiece({piece: number for number, piece in enumerate(PIECES)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(PIECES[:2])
    tokenizer.enable_padding(length=8)  # as MiniLM's has
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def save_all(root):
    return {
        "detr": save_detr(root / "tiny-detr", 0),
        "other-detr": save_detr(root / "other-detr", 1),
        "dinov2": save_dinov2(root / "tiny-dinov2", 0, 16),
        "other-dinov2": save_dinov2(root / "other-dinov2", 1, 24),
        "bert": save_bert(root / "tiny-bert", 0),
        "other-bert": save_bert(root / "other-bert", 1),
    }


def _save_vision_model(model, folder):
    model.save_pretrained(folder)
    statistics = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    (folder / "preprocessor_config.json").write_text(json.dumps(statistics))
    return folder
