"""ARCA's equations as the paper prints them: one phrase, one anchor and one pair at a time.

They borrow a model's weights and none of its code, and are the reference that its fast forms must equal.
"""

import math

import torch
from torch.nn.functional import layer_norm


def standardised(x):
    return layer_norm(x, x.shape[-1:])


def two_layers(first, second, x):
    return second.weight @ (first.weight @ x + first.bias).clamp(min=0) + second.bias


def routed_anchor(routing, anchor, experts):
    """Eq. 1"""
    a = routing.anchor[1](standardised(anchor))
    f = [project[1](standardised(feature)) for project, feature in zip(routing.experts, experts, strict=True)]
    affinities = [torch.exp(w @ a) for w in routing.router.weight] if routing.router else [1] * len(f)
    return a + sum(affinity / sum(affinities) * f_j for affinity, f_j in zip(affinities, f, strict=True))


def sentence_and_subject(text, vectors, span):
    """Eq. 2 to 4, with torch's own transformer layer as Eq. 3."""
    z = text.lstm(standardised(vectors))[0]
    for layer in text.layers:
        width = z.shape[1]
        stock = torch.nn.TransformerEncoderLayer(width, layer.heads, 4 * width, dropout=0, norm_first=True)
        parts = {
            "self_attn.in_proj_": layer.query_key_value,
            "self_attn.out_proj.": layer.attention_output,
            "norm1.": layer.attention_norm,
            "norm2.": layer.feed_forward[0],
            "linear1.": layer.feed_forward[1][0],
            "linear2.": layer.feed_forward[1][2],
        }
        weights = {prefix + name: value for prefix, part in parts.items() for name, value in part.named_parameters()}
        z = torch.func.functional_call(stock, weights, z, strict=True)
    z = text.norm(z)
    big_w, w = text.pooling[0].weight, text.pooling[2].weight[0]
    affinities = [torch.exp(w @ torch.tanh(big_w @ z_t)) for z_t in z]
    sentence = sum(affinity / sum(affinities) * z_t for affinity, z_t in zip(affinities, z, strict=True))
    b, e = span[0], span[1] - 1
    return sentence, sum(z[t] for t in range(b, e + 1)) / (e - b + 1)


def enhanced_anchor(enhancer, a):
    """Eq. 5 and 6"""
    affinities = [torch.exp(p @ a) for p in enhancer.prototypes]
    attribute = sum(affinity / sum(affinities) * p for affinity, p in zip(affinities, enhancer.prototypes, strict=True))
    g = torch.sigmoid(two_layers(enhancer.gate_hidden, enhancer.gate_output, torch.cat([a, attribute])))
    return enhancer.norm(g * attribute + (1 - g) * a)


def diversity(prototypes):
    """Eq. 7"""
    b = torch.stack([p / p.norm() for p in prototypes])
    return torch.linalg.matrix_norm(b @ b.T - torch.eye(len(b)), "fro") ** 2


def geometry(box_i, box_j, photo_size):
    (x1, y1, x2, y2), (u1, v1, u2, v2), (width, height) = box_i.tolist(), box_j.tolist(), photo_size.tolist()
    dx, dy = (u1 + u2 - x1 - x2) / 2 / width, (v1 + v2 - y1 - y2) / 2 / height
    overlap = max(0, min(x2, u2) - max(x1, u1)) * max(0, min(y2, v2) - max(y1, v1))
    iou = overlap / ((x2 - x1) * (y2 - y1) + (u2 - u1) * (v2 - v1) - overlap)
    theta = math.atan2(dy, dx)
    direction = [math.cos(theta), math.sin(theta)] if dx or dy else [0, 0]
    scales = [math.log((u2 - u1) / (x2 - x1)), math.log((v2 - v1) / (y2 - y1))]
    return torch.tensor([dx, dy, *scales, iou, math.hypot(dx, dy), *direction])


def relation(encoder, a_i, a_j, g_ij):
    """Eq. 8"""
    pair = torch.cat([a_i, a_j, two_layers(encoder.geometry[0], encoder.geometry[2], g_ij)])
    w_ij = torch.sigmoid(two_layers(encoder.strength_hidden.linear, encoder.strength_output, pair))
    return w_ij * two_layers(encoder.relation_hidden.linear, encoder.relation_output, pair)


def info_nce(contrast, own, others):
    """Eq. 9 and 10, whose printed form is "within_photo". `others` holds each other photo's candidates."""
    positives, denominator = {
        "within_photo": ([max(own)], own),
        "best": ([max(own)], [max(own), *(score for photo in others for score in sorted(photo)[-2:])]),
        "bag": (own, [*own, *(score for photo in others for score in photo)]),
    }[contrast]
    return -torch.log(sum(map(torch.exp, positives)) / sum(map(torch.exp, denominator)))


def relation_similarity(pairs, i):
    """Eq. 13"""
    return (torch.log(sum(map(torch.exp, pairs[i]))) + torch.log(sum(map(torch.exp, pairs[:, i])))) / 2


def top(scores, k):
    return sorted(range(len(scores)), key=lambda i: -scores[i])[:k]


def consistency(s_a, pairs, k):
    """Eq. 11"""
    masses = [torch.exp(relation_similarity(pairs, i)) for i in range(len(s_a))]
    return -torch.log(sum(masses[i] / sum(masses) for i in top(s_a, k)))


def fused_scores(s_a, pairs, k, alpha=0.6):
    """Eq. 14 and 15, for the anchors that pass the filter."""
    by_relation = [relation_similarity(pairs, i) for i in range(len(s_a))]
    return {i: alpha * by_relation[i] + (1 - alpha) * s_a[i] for i in top(by_relation, k)}


def similarities(model, examples, row, photo):
    """âᵢᵀ s_c / τ [K] and r_ijᵀ s / τ [K, K]"""
    tokens = [token for token in examples.tokens[row] if token]
    s, s_c = sentence_and_subject(model.text, examples.word_vectors[tokens], examples.subject_spans[row])
    anchors, experts, _, _, boxes, sizes, _ = examples.scenes(torch.arange(len(examples.photo_ids)).numpy())
    count, tau = anchors.shape[1], math.sqrt(len(s))
    routed = [
        routed_anchor(model.routing, anchors[photo, i].float(), [expert[photo, i].float() for expert in experts])
        for i in range(count)
    ]
    by_attribute = [enhanced_anchor(model.enhancer, a) @ s_c / tau for a in routed]
    by_relation = [
        relation(model.relations, routed[i], routed[j], geometry(boxes[photo, i], boxes[photo, j], sizes[photo])) @ s
        for i in range(count)
        for j in range(count)
    ]
    return torch.stack(by_attribute), torch.stack(by_relation).view(count, count) / tau


def loss(model, examples, rows):
    """Eq. 12, averaged over a batch."""
    recipe, total = model.recipe, 0

    for row in rows:
        scores = {photo: similarities(model, examples, row, photo) for photo in set(examples.photos[rows])}
        s_a, pairs = scores.pop(examples.photos[row])
        if recipe.joint_contrast:
            own, *others = (list(fused_scores(*each, len(s_a)).values()) for each in [(s_a, pairs), *scores.values()])
            total += info_nce(recipe.contrast, own, others)
        else:
            total += info_nce(recipe.contrast, s_a, [other for other, _ in scores.values()])
            total += info_nce(recipe.contrast, pairs.flatten(), [other.flatten() for _, other in scores.values()])
        total += consistency(s_a, pairs, recipe.consistency_top_k)
    return total / len(rows) + diversity(model.enhancer.prototypes)
