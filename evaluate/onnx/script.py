"""Find what phrases refer to in a photo, with the ONNX graphs beside this file. It needs Python 3.14.

    pip install -r requirements.txt
    python predict.py PHOTO PHRASE...

That prints what `arca predict --json` does. For many photos, load the graphs once:

    from predict import Grounder

    grounder = Grounder()
    for found in grounder("street.jpg", ["the man on the skateboard", "every car"]):
        print(found.text, [match.bbox for match in found.matches])

`arca export` wrote this file. The program is at its end, after the parts of arca that decode, tokenise and print.
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime
import tokenizers

from arca.cache import ArcaError
from arca.cache.files import PathLike
from arca.cache.tables import PADDING, Words, strings, subject_mask
from arca.evaluate.prediction.photos import DecodedPhoto, RawPhoto, Snapshot
from arca.evaluate.prediction.phrases import require_words
from arca.evaluate.prediction.results import Grounding, to_groundings
from arca.extract.photos.decoding import UnreadablePhotoError
from arca.extract.runtime.framing import fitted_size, resized
from arca.extract.text.span_rules import subject_span
from arca.extract.text.tokens import tokenize
from arca.extract.text.unknown import UnknownWords
from arca.extract.text.vectors import WordPieces
from arca.train.model.arca.prediction import RankedAnchors

SETTINGS = "settings.json"
MOST_THREADS = 8  # by default, as one photo has too little work for more


class Graph:
    """An ONNX file as a function, from its inputs in their order to its outputs by name."""

    def __init__(self, path: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        # Each graph has threads of its own, which would go on spinning while the next graph needs their cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Left alone, it would round what is multiplied with int8 weights, in a way of its own.
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise ArcaError(f"{path} is missing or damaged. Copy the whole export again. ({error})") from error

    def __call__(self, *arrays: np.ndarray) -> dict[str, np.ndarray]:
        inputs = {each.name: array for each, array in zip(self.session.get_inputs(), arrays, strict=True)}
        return dict(
            zip((each.name for each in self.session.get_outputs()), self.session.run(None, inputs), strict=True)
        )


class WordVectors:
    """A source of word vectors. A word's is the mean of those that a graph gives for its spellings."""

    def __init__(self, folder: Path, graph: Graph, settings: Any) -> None:
        self.pieces, self.graph, self.settings = WordPieces(folder), graph, settings

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        vectors = np.zeros((len(words), self.settings.width), np.float32)
        for row, word in enumerate(words):
            is_encoded = self.settings.word_vectors == "encoder"
            if spellings := self.pieces.spellings(word) if is_encoded else list(filter(None, [self.pieces.of(word)])):
                vectors[row] = np.mean([self.graph(np.array([each]))["vector"] for each in spellings], 0)
        return vectors


class Grounder:
    """An export with its graphs, loaded once, that finds what phrases refer to in photos. Threads may share it.

    Call it with a photo and a phrase for a `Grounding`, or with a list of phrases for a list. A photo is a path, bytes,
    an open file, a PIL image or an RGB array. The vision models compute on `threads` threads.
    """

    def __init__(self, folder: PathLike = Path(__file__).parent, threads: int | None = None) -> None:
        if not tokenizers.__version__.startswith("0."):
            raise ArcaError(f"tokenizers {tokenizers.__version__} is too new. Install the export's requirements.txt.")
        # The runtime's own default is all of the machine's cores, even those that this process may not use.
        folder, threads = Path(folder), threads or min(os.process_cpu_count() or 1, MOST_THREADS)
        try:
            self.settings = json.loads(
                (folder / SETTINGS).read_bytes(), object_hook=lambda keys: SimpleNamespace(**keys)
            )
        except (OSError, ValueError) as error:
            raise ArcaError(f"{folder / SETTINGS} is missing or damaged. Copy the whole export again.") from error
        settings = self.settings
        threads_of = {each.graph: threads for each in (settings.detector, *settings.experts)}
        threads_of |= {"anchors": 1, "words": 1, "head": 1}
        with ThreadPoolExecutor() as pool:
            loading = {name: pool.submit(Graph, folder / f"{name}.onnx", count) for name, count in threads_of.items()}
        self.graphs = {name: graph.result() for name, graph in loading.items()}
        self.words = WordVectors(folder, self.graphs["words"], settings.text)
        self.unknown_among = UnknownWords(settings.text, self.words, settings.text.trained_on)
        self.trained_words = {word: number for number, word in enumerate(settings.text.vocabulary, PADDING + 1)}

    def __call__(self, photo: RawPhoto, phrases: str | Sequence[str]) -> Any:
        texts = [phrases] if isinstance(phrases, str) else list(phrases)
        require_words(texts)
        scene = self._scene(self._decoded(photo))
        found = [self._ground(text, scene) for text in texts]
        return found[0] if isinstance(phrases, str) else found

    def _decoded(self, photo: RawPhoto) -> DecodedPhoto:
        snapshot = Snapshot.of(photo)
        try:
            return snapshot.decoded("", self.settings.decoded_side)
        except UnreadablePhotoError as error:
            if getattr(error.__cause__, "name", None) != "pi_heif":
                raise
            cause = "not in an image format that Pillow reads. For HEIC, pip install pi-heif"
            raise UnreadablePhotoError(f"{snapshot.name}: {cause}") from error

    def _scene(self, photo: DecodedPhoto) -> list[np.ndarray]:
        """Run the vision graphs, which give the photo's anchors."""

        def pixels(reader: Any) -> np.ndarray:
            return resized(photo.image, fitted_size(photo.image, reader.long_side, reader.multiple))[None]

        settings = self.settings
        *candidates, _ = self.graphs[settings.detector.graph](pixels(settings.detector)).values()
        grids = [grid for each in settings.experts for grid in self.graphs[each.graph](pixels(each)).values()]
        return [*self.graphs["anchors"](photo.entry.sizes, pixels(settings.thumbnail), *candidates, *grids).values()]

    def _ground(self, text: str, scene: Sequence[np.ndarray]) -> Grounding:
        settings = self.settings.text
        vocabulary, tokens, (words,) = tokenize([text], settings.max_tokens, by_dictionary=settings.by_dictionary)
        spans = np.array([subject_span(words) if settings.spans == "rules" else (0, len(words))])
        vectors = self.words.vectors(vocabulary)
        trained_words = np.array([self.trained_words.get(word, PADDING) for word in vocabulary])
        phrase = tokens.astype(np.int64), subject_mask(spans, tokens.shape[1]), vectors, trained_words
        (found,) = to_groundings(RankedAnchors.of(self.graphs["head"](*phrase, *scene)), [text], spans, self.settings)
        unknown = self.unknown_among(Words(strings(vocabulary), vectors))
        return replace(found, unknown_words=tuple(dict.fromkeys(word for word in words if word in unknown)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Find what each phrase refers to in a photo, and print it as JSON.")
    parser.add_argument("photo", metavar="PHOTO")
    parser.add_argument("phrases", metavar="PHRASE", nargs="+")
    parser.add_argument("--top", type=int, default=1, metavar="N", help="also give the next best boxes, N in all")
    options = parser.parse_args()
    if options.top < 1:
        parser.error(f"--top should be at least 1, not {options.top}.")
    try:
        groundings = Grounder()(options.photo, options.phrases)
    except ArcaError as error:
        sys.exit(f"Error: {error}")
    print(json.dumps([found.to_json(options.top) for found in groundings], indent=2))


if __name__ == "__main__":
    main()
