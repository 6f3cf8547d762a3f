"""How often the right tool is found, with a BFCL file's functions pooled into one catalogue.

Of the functions that share a name, the first is kept. It uses the governor's own ranking.
"""

import argparse
import asyncio
import logging
from pathlib import Path

from benchmarks.bfcl_schemas import as_tool, questions
from callsheet.contracts.tools import identifier
from callsheet.memory import search
from tests.desk import one_task
from tests.embedding import MODEL, real_embedder


async def measure(file, model):
    asked, pooled = questions(file), {}
    for function in (each for question in asked for each in question["function"]):
        pooled.setdefault(identifier(function["name"]), function)
    tools = list(one_task(*map(as_tool, pooled.values())).compiled.crew(None).tools.values())
    embedder, words = (
        real_embedder(model),
        search.WordIndex([search.packed(search.words_of(each)) for each in tools]),
    )
    vectors = await embedder.embed([search.purpose_of(each) for each in tools])
    ranks = {"words": [], "meaning": [], "both": []}
    for question in asked:
        text, (right,) = question["question"][0][-1]["content"], question["ground_truth"][0]
        by_words = words.scores(search.terms(text))
        by_meaning = search.likeness(vectors, (await embedder.embed([text]))[0])
        every = by_words, by_meaning, search.combined(by_words, by_meaning)
        for found, scores in zip(ranks.values(), every, strict=True):
            names = [tools[each].name for each in search.best(scores, len(tools))]
            found.append(names.index(identifier(right)))
    print(f"{len(tools)} tools, {len(asked)} questions")
    for way, found in ranks.items():
        shares = (f"best {n}: {sum(rank < n for rank in found) / len(found):.1%}" for n in (3, 8))
        print(f"{way:8}", *shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="BFCL_v4_multiple.json")
    parser.add_argument("--model", default=MODEL)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    asyncio.run(measure(options.file, options.model))


if __name__ == "__main__":
    main()
