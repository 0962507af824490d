"""The default recipe's additions as docs/recipes.md describes them, one anchor at a time.

Like `printed`, this borrows a model's weights and none of its code. The recipe's numbers are written out.
"""

import math

import torch

import printed


def default_scores(model, word_vectors, scenes, photo):
    """The score [K] of each of a photo's anchors for one phrase."""
    sentence, _ = printed.sentence_and_subject(model.text, word_vectors, (0, 1))
    boxes, size, anchors = scenes.boxes_xyxy[photo], scenes.sizes[photo], range(scenes.anchors.shape[1])
    routed = [_with_cues(model, scenes, photo, i) for i in anchors]
    appeal = [scenes.objectness[photo, i] * (boxes[i, 2:] - boxes[i, :2]).prod().sqrt() for i in anchors]
    prior = [torch.log(each / sum(appeal)) for each in appeal]

    def pair(i, j):
        r_ij = printed.relation(model.relations, routed[i], routed[j], printed.geometry(boxes[i], boxes[j], size))
        return r_ij @ sentence / math.sqrt(len(sentence)) + prior[i] + prior[j]

    enhanced = [printed.enhanced_anchor(model.enhancer, a) for a in routed]
    by_attribute = [60 * (a @ sentence) / (a.norm() * sentence.norm()) + prior[i] for i, a in enumerate(enhanced)]
    pairs = torch.stack([torch.stack([pair(i, j) for j in anchors]) for i in anchors])
    scores = printed.fused_scores(by_attribute, pairs, len(anchors))
    return torch.stack([scores[i] for i in anchors])


def _with_cues(model, scenes, photo, i):
    colour_cue, box_cue = model.cues
    (width, height), (x1, y1, x2, y2) = scenes.sizes[photo].tolist(), scenes.boxes_xyxy[photo, i].tolist()
    x1, y1, x2, y2 = x1 / width, y1 / height, x2 / width, y2 / height
    shares = [x1, y1, x2, y2, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, scenes.objectness[photo, i].item()]
    box = torch.tensor([*(2 * share - 1 for share in shares), math.log(x2 - x1) + 1, math.log(y2 - y1) + 1])
    experts = [expert[photo, i] for expert in scenes.experts]
    return (
        printed.routed_anchor(model.routing, scenes.anchors[photo, i], experts)
        + colour_cue.embed(2 * scenes.colours[photo, i].sqrt())
        + printed.two_layers(box_cue.embed[0], box_cue.embed[2], box)
    )


def known_anchor_loss(scores, anchors):
    """Ten times the mean cross-entropy of the anchors that made phrases describe."""
    chances = [
        each[anchor].double().exp() / each.double().exp().sum() for each, anchor in zip(scores, anchors, strict=True)
    ]
    return (-10 * sum(map(torch.log, chances)) / len(chances)).float()
