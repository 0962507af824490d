"""The default recipe's additions as docs/recipes.md describes them, one anchor at a time.

Like `printed`, this borrows a model's weights and none of its code. The recipe's numbers are written out.
"""

import math

import torch

import printed


def default_scores(model, word_vectors, scenes, photo):
    """The score [K] of each of a photo's anchors for one phrase."""
    sentence = _sentence_with_polarity(model.text, word_vectors)
    boxes, size, anchors = scenes.boxes_xyxy[photo], scenes.sizes[photo], range(scenes.anchors.shape[1])
    routed = [_with_cues(model, scenes, photo, i) for i in anchors]
    appeal = [scenes.objectness[photo, i] * (boxes[i, 2:] - boxes[i, :2]).prod().sqrt() for i in anchors]
    prior = [torch.log(each / sum(appeal)) for each in appeal]

    def pair(i, j):
        r_ij = printed.relation(model.relations, routed[i], routed[j], printed.geometry(boxes[i], boxes[j], size))
        return r_ij @ sentence / math.sqrt(len(sentence)) + prior[i] + prior[j]

    enhanced = [printed.enhanced_anchor(model.enhancer, a) for a in routed]
    by_attribute = [30 * (a @ sentence) / (a.norm() * sentence.norm()) + prior[i] for i, a in enumerate(enhanced)]
    pairs = torch.stack([torch.stack([pair(i, j) for j in anchors]) for i in anchors])
    scores = printed.fused_scores(by_attribute, pairs, len(anchors), alpha=0.2)
    return torch.stack([scores[i] for i in anchors])


def _sentence_with_polarity(text, vectors):
    states = text.norm(text.lstm(printed.standardised(vectors))[0])
    affinities = [torch.exp(text.pooling(z)) for z in states]
    signs = [torch.tanh(1 + text.polarity(z)) for z in states]
    return sum(each / sum(affinities) * sign * z for each, sign, z in zip(affinities, signs, states, strict=True))


def _order_inputs(scenes, photo, i):
    def logistic(x):
        return (1 + math.tanh(x / 2)) / 2

    def keys(j):
        x1, y1, x2, y2 = (scenes.boxes_xyxy[photo, j] / scenes.sizes[photo].repeat(2)).tolist()
        log_area = math.log((x2 - x1) * (y2 - y1))
        return [(x1 + x2) / 2 / 0.012, (y1 + y2) / 2 / 0.025, (y2 + 0.1 * log_area) / 0.03, log_area / 0.15], log_area

    (own, own_log_area), counts = keys(i), torch.zeros(2, 2, 4)
    for j in range(scenes.classes.shape[1]):
        if j != i and scenes.classes[photo, j] == scenes.classes[photo, i]:
            other, log_area = keys(j)
            confidence = logistic((scenes.objectness[photo, j] / scenes.objectness[photo].max() - 0.7) / 0.06)
            is_no_speck = logistic((log_area - min(own_log_area - math.log(4), math.log(0.02))) / 0.35)
            beyond = torch.tensor([logistic(theirs - ours) for theirs, ours in zip(other, own, strict=True)])
            counts += confidence * torch.tensor([is_no_speck, 1])[:, None, None] * torch.stack([beyond, 1 - beyond])
    inputs = [[*(2 * max(0, 1 - abs(n - rank)) for rank in range(6)), n / 3] for n in counts.flatten().tolist()]
    return torch.tensor(inputs).flatten()


def _with_cues(model, scenes, photo, i):
    colour_cue, box_cue, order_cue = model.cues
    (width, height), (x1, y1, x2, y2) = scenes.sizes[photo].tolist(), scenes.boxes_xyxy[photo, i].tolist()
    x1, y1, x2, y2 = x1 / width, y1 / height, x2 / width, y2 / height
    shares = [x1, y1, x2, y2, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, scenes.objectness[photo, i].item()]
    box = torch.tensor([*(2 * share - 1 for share in shares), math.log(x2 - x1) + 1, math.log(y2 - y1) + 1])
    experts = [expert[photo, i] for expert in scenes.experts]
    return (
        printed.routed_anchor(model.routing, scenes.anchors[photo, i], experts)
        + colour_cue.embed(2 * scenes.colours[photo, i].sqrt())
        + printed.two_layers(box_cue.embed[0], box_cue.embed[2], box)
        + printed.two_layers(order_cue.embed[0], order_cue.embed[2], _order_inputs(scenes, photo, i))
    )


def made_loss(scores, fits):
    """Thirty times the mean cross-entropy against the anchors that each made phrase may mean."""
    total = 0
    for own_scores, own_fits in zip(scores, fits, strict=True):
        exponentials = own_scores.double().exp()
        total -= sum(
            fit * torch.log(each / exponentials.sum()) for fit, each in zip(own_fits, exponentials, strict=True)
        )
    return (30 * total / len(scores)).float()
