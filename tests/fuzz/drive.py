"""`python -m tests.fuzz.drive TARGET FOLDER [OPTION...]`: give one target to atheris.

A target is a module with `SEEDS`, `WORDS` for the mutator, and `check(data)`, which asserts.
It may have `mutate(data, random)`, which then makes half of the changes to inputs.
The options are libFuzzer's. An input that fails is saved in FOLDER.
"""

import importlib
import sys
from pathlib import Path
from random import Random

import atheris


def main(name, folder, *options):
    with atheris.instrument_imports(include=["agentd", "h11"]):
        target = importlib.import_module(f"tests.fuzz.targets.{name}")
    corpus, words = Path(folder, "corpus"), Path(folder, "words")
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in target.WORDS)
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    places = [f"-dict={words}", f"-artifact_prefix={folder}/", str(corpus)]

    def mutate(data, most, seed):
        return target.mutate(data, Random(seed))[:most] if seed % 2 else atheris.Mutate(data, most)

    own = {"custom_mutator": mutate} if hasattr(target, "mutate") else {}
    atheris.Setup([name, *options, *places], target.check, **own)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
