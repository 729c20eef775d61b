"""The localizer's vectorised maths against slow, literal versions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn import functional

from vidbench.methods.localizer.losses import contrast_loss
from vidbench.methods.localizer.mining import mine
from vidbench.methods.localizer.model import LocalizerNetwork, Videos
from vidbench.methods.localizer.proposals import Activations, propose
from vidbench.methods.localizer.settings import LocalizerSettings, MiningSettings

seeds = st.integers(0, 2**16)


def wavy(rng, *shape):
    """Random curves over the first axis, between 0 and 1."""
    return 1 / (1 + np.exp(-6 * ndimage.gaussian_filter1d(rng.normal(size=shape), 2, axis=0)))


@given(seeds, st.integers(1, 60), st.integers(1, 5), st.integers(1, 6))
def test_mining_equals_scipys_morphology_and_a_sort(seed, length, small, more):
    actionness = wavy(np.random.default_rng(seed), length)
    settings = MiningSettings(small_window=small, large_window=small + more, hard_divisor=8)
    mined = mine(torch.from_numpy(actionness)[None], settings)

    binary, windows = actionness > np.median(actionness), [np.ones(small), np.ones(small + more)]
    eroded, dilated = ([f(binary, w) for w in windows] for f in (ndimage.binary_erosion, ndimage.binary_dilation))
    inner, outer, falling = eroded[0] & ~eroded[1], dilated[1] & ~dilated[0], np.argsort(-actionness)
    hard, easy, others = max(1, length // 8), max(1, length // 5), [t for t in falling if not inner[t] and not outer[t]]
    expected = {
        "hard_action": [t for t in falling if inner[t]][:hard],
        "hard_background": [t for t in falling if outer[t]][:hard],
        "easy_action": others[:easy],
        "easy_background": others[easy:][-easy:],
    }
    for name, snippets in expected.items():
        assert np.flatnonzero(getattr(mined, name)[0]).tolist() == sorted(snippets), name


def info_nce(hard, easy, negatives):
    if not len(hard) or not len(easy):
        return 0
    candidates = functional.normalize(torch.cat([easy.mean(0, keepdim=True), negatives]))
    return -(candidates @ functional.normalize(hard.mean(0), dim=0) / 0.07).log_softmax(0)[0]


@given(seeds, st.integers(1, 50))
def test_snippet_contrast_equals_a_loop_over_videos(seed, length):
    rng = np.random.default_rng(seed)
    table, places = torch.from_numpy(rng.normal(size=(40, 6))), torch.from_numpy(rng.integers(40, size=(3, length)))
    embedding = table[places]
    mined = mine(torch.from_numpy(wavy(rng, length, 3).T), MiningSettings(hard_divisor=8))
    sets = zip(
        embedding, mined.hard_action, mined.hard_background, mined.easy_action, mined.easy_background, strict=True
    )
    total = sum(info_nce(x[ha], x[ea], x[eb]) + info_nce(x[hb], x[eb], x[ea]) for x, ha, hb, ea, eb in sets)
    assert float(contrast_loss(table, places, mined)) == pytest.approx(float(total) / 3)


def test_the_network_and_its_gradient_equal_the_papers_equations():
    torch.manual_seed(0)
    network = LocalizerNetwork(5, 4, LocalizerSettings(preset="paper-thumos14", width=12)).eval()
    rows, index = torch.randn(9, 5), torch.randint(9, (2, 25)).sort().values
    output = network(Videos.of(rows, index))

    x = (
        functional.conv1d(rows[index].mT, network.embed.weight.permute(1, 2, 0), network.embed.bias, padding=1)
        .relu()
        .mT
    )
    cas = network.attend(x).softmax(-1)[..., None] * network.classify(x)[:, :, None]  # [B, T, branch, class]
    falling = cas.sort(1, descending=True).values
    pooled = torch.stack([falling[:, : 25 // s, branch].mean(1) for branch, s in enumerate([8, 3, 3])], 1)
    torch.testing.assert_close(output.video_logits, pooled)
    torch.testing.assert_close(output.actionness, cas[:, :, 0, :-1].sum(-1).sigmoid())
    ours, plain = (torch.autograd.grad(y.square().sum(), network.parameters()) for y in (output.video_logits, pooled))
    torch.testing.assert_close(ours, plain)


def test_dropout_keeps_the_mean_of_the_cas():
    torch.manual_seed(0)
    network = LocalizerNetwork(5, 2, LocalizerSettings(preset="paper-thumos14", width=12))
    rows, index = 3 * torch.randn(10, 5), torch.arange(10).expand(20_000, -1)
    with torch.no_grad():
        noisy, clean = network.train()(Videos.of(rows, index)).cas, network.eval()(Videos.of(rows, index[:1])).cas
    torch.testing.assert_close(noisy.mean(0), clean[0], atol=0.02, rtol=0.03)


@given(seeds, st.integers(1, 40))
def test_proposals_are_the_limit_of_upsampling_about_centres(seed, length):
    rng, times, duration = np.random.default_rng(seed), 0.64 * (np.arange(length) + 0.5), 0.64 * length + 0.2
    video = Activations(times, duration, wavy(rng, length, 1), wavy(rng, length, 3), np.array([0.8]))
    changes = {"cas_thresholds": [0.3, 0.6], "attention_thresholds": [0.5], "nms_threshold": 1, "class_weight": 0.5}
    found = propose(video, LocalizerSettings(preset="paper-activitynet", **changes))

    grid = np.linspace(0, duration, 50_001)
    cas, attention = (np.interp(grid, times, curve[:, 0]) for curve in (video.cas, video.attention))
    mixed, expected = (cas + attention) / 2, []
    for curve, threshold in [(cas, 0.3), (cas, 0.6), (attention, 0.5)]:
        for [inside] in ndimage.find_objects(ndimage.label(curve > threshold)[0]):
            reach = int(np.ceil(0.2 * (inside.stop - inside.start)))
            outside = np.r_[
                mixed[max(0, inside.start - reach) : inside.start], mixed[inside.stop : inside.stop + reach]
            ]
            score = mixed[inside].mean() - (outside.mean() if len(outside) else 0) + 0.5 * 0.8
            expected.append([grid[inside.start], grid[inside.stop - 1], score])
    assert len(found) == len(expected)
    for row in expected:
        assert np.abs(np.c_[found.segments, found.scores] - row).max(1).min() < 2e-3
