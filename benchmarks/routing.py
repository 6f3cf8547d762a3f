"""Routing by examples on CLINC150 (Larson et al., 2019), with each intent as a crew.

`data` is data/data_full.json of github.com/clinc/oos-eval. The examples are drawn from its training
split. `--tune` prints the thresholds with the most room on the validation split, to which it adds
the training split's messages that are out of scope.
"""

import argparse
import asyncio
import itertools
import json
import random
from pathlib import Path

import numpy as np

from callsheet.contracts.routes import EMBEDDERS, Routing
from callsheet.memory.examples import Classifier, Match, embedded, is_english
from tests.embedding import real_embedder

SIMILARITY = Routing().min_similarity


def shares(routed, best, truth):
    """Right, wrong, and out of scope left alone. `truth` is -1 for a message out of scope."""
    inside = truth >= 0
    right = (routed & (best == truth))[inside].mean()
    return right, routed[inside].mean() - right, 1 - routed[~inside].mean()


def tune(matches, truth):
    found = Match(*np.array(matches).T)

    def at(score, lead):
        routed = (found.score >= score) & (found.lead >= lead) & (found.similarity >= SIMILARITY)
        return shares(routed, found.crew, truth)

    def room(pair):
        """From the nearest target, in standard errors."""
        targets, counts = np.array([0.8, 0.05, 0.9]), np.bincount(truth < 0)[[0, 0, 1]]
        return min((at(*pair) - targets) * [1, -1, 1] / np.sqrt(targets * (1 - targets) / counts))

    best = max(itertools.product(np.arange(50) / 100, np.arange(20) / 100), key=room)
    report(f"score {best[0]}, lead {best[1]}", at(*best))


def report(label, figures):
    right, wrong, alone = figures
    print(f"{label}: {right:.1%} right, {wrong:.1%} wrong, {alone:.1%} out of scope not routed")


def judged(matches, truth):
    routed = np.array([each.is_clear(SIMILARITY) for each in matches])
    return shares(routed, np.array([each.crew for each in matches]), truth)


def matched(crews, messages, english, width):
    """As the governor does it: where a message is not English, by the first embedder alone."""
    both = Classifier([vectors[fit] for vectors, fit in crews])
    first = Classifier([vectors[:, :width] for vectors, _ in crews])
    pairs = zip(messages, english, strict=True)
    return [both.match(each) if fit else first.match(each[:width]) for each, fit in pairs]


async def measure(file, tuning, draws):
    data, embedders = json.loads(file.read_text()), list(map(real_embedder, EMBEDDERS.values()))
    training = {}
    for text, intent in data["train"]:
        training.setdefault(intent, []).append(text)
    splits = ("val", "oos_val", "oos_train") if tuning else ("test", "oos_test")
    texts, intents = zip(*(each for split in splits for each in data[split]), strict=True)
    places = {intent: place for place, intent in enumerate(training)}
    truth = np.array([places.get(each, -1) for each in intents])
    messages, english = await embedded(embedders, texts), np.array(list(map(is_english, texts)))
    width = (await embedders[0].embed(["-"])).shape[1]
    for seed in range(draws):
        draw = random.Random(seed)
        examples = [draw.sample(each, 10) for each in training.values()]
        crews = [(await embedded(embedders, x), list(map(is_english, x))) for x in examples]
        matches = matched(crews, messages, english, width)
        if tuning:
            tune(matches, truth)
            return
        report(f"150 crews of 10 examples, draw {seed}", judged(matches, truth))
        alone = matched(crews, messages, english & False, width)
        report("  by the multilingual embedder alone", judged(alone, truth))
    small, others = [], []
    for chosen in (draw.sample(range(len(crews)), 5) for _ in range(10)):
        few = [(crews[each][0][:5], crews[each][1][:5]) for each in chosen]
        matches = matched(few, messages, english, width)
        own = np.array([chosen.index(each) if each in chosen else -1 for each in truth])
        for figures, kept in ((small, (own >= 0) | (truth < 0)), (others, truth >= 0)):
            figures.append(judged(list(itertools.compress(matches, kept)), own[kept]))
    report("5 crews of 5 examples, the mean of 10 draws", np.mean(small, axis=0))
    print(f"  and {np.mean(others, axis=0)[2]:.1%} of the other 145 intents' messages not routed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--draws", type=int, default=3)
    given = parser.parse_args()
    asyncio.run(measure(given.data, given.tune, given.draws))
