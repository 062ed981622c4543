"""English speech to text with Whisper, a token at a time from a cache.

    pip install huggingface-hub soundfile tokenizers
    python examples/transcribe.py [speech.wav]

Needs a running server. The models come from Hugging Face. The file may be WAV, FLAC, Ogg or MP3, of
any length. Without one, a Piper voice on the same server speaks a sentence.
"""

import argparse
import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import transom
from transom_client import Client

try:
    import soundfile
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
except ImportError as error:
    raise SystemExit(f"{__doc__}\n{error}: run the pip command above.") from None

WHISPER, PIPER = "Xenova/whisper-tiny", "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ."  # noqa: RUF001
PROMPT = "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"
RATE, SECONDS, WINDOW, HOP, BANDS = 16_000, 30, 400, 160, 80
LAYERS, HEADS, DEPTH, MOST_TOKENS = 4, 6, 64, 224
SILENCE = 1e-3  # of full scale; Whisper would make up words for it


def speak(client):
    settings = json.loads(Path(hf_hub_download(PIPER, f"{VOICE}.json")).read_text())
    ids = [settings["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]
    scales = np.float32([0.667, 1, 0.333])  # the noise, the pace, and the noise in the pace
    inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}
    sound = client.graph(hf_hub_download(PIPER, VOICE)).run(inputs)["output"]
    return sound.numpy().ravel(), settings["audio"]["sample_rate"]


def read(path: str) -> tuple[np.ndarray, int]:
    try:
        with open(path, "rb") as file:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except (OSError, soundfile.LibsndfileError) as error:
        raise SystemExit(f"cannot read {path}: {getattr(error, 'error_string', error)}") from None
    return channels.mean(1), rate


def chunks(sound: np.ndarray, rate: int) -> Iterator[np.ndarray]:
    """Whisper hears 30 seconds at once. Cut where the last five are quietest, to spare words."""
    tenth, most = rate // 10, SECONDS * rate
    while len(sound) > most:
        start = most - 50 * tenth
        quietest = np.square(sound[start:most]).reshape(50, tenth).sum(1).argmin()
        chunk, sound = np.split(sound, [start + quietest * tenth + tenth // 2])
        yield chunk
    yield sound


def spectrogram(sound, rate):
    """Whisper's input: the logarithm of the power in 80 bands of Slaney's mel scale."""
    count = len(sound) * RATE // rate
    sound = np.fft.irfft(np.fft.rfft(sound), count) * count / len(sound)
    sound = np.pad(np.pad(sound, (0, SECONDS * RATE - count)), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(sound, WINDOW)[:-1:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), BANDS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    bands = np.array([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners])
    levels = np.log10(np.maximum(bands @ power.T, 1e-10))
    return np.float32(np.maximum(levels, levels.max() - 8) / 4 + 1)[None]


def without_weights_shown(path):
    """The encoder's file also gives its attention weights, which are 216 MB."""
    model, build = transom.load_onnx(path), transom.GraphBuilder()
    inputs = {name: build.input(name, spec) for name, spec in model.inputs.items()}
    return build.finish({"heard": build.include(model, inputs)["last_hidden_state"]})


def transcribe(client: Client, sound: np.ndarray, rate: int) -> Iterator[str]:
    tokenizer = Tokenizer.from_file(hf_hub_download(WHISPER, "tokenizer.json"))
    encoder = client.graph(
        without_weights_shown(hf_hub_download(WHISPER, "onnx/encoder_model.onnx"))
    )
    decoder = client.graph(hf_hub_download(WHISPER, "onnx/decoder_model_merged.onnx"))

    def keep(tensor: transom.Tensor) -> transom.Tensor:
        stored = client.constant(tensor)
        cleanup.callback(client.delete_tensor, stored)
        return stored

    for chunk in chunks(sound, rate):
        if np.count_nonzero(np.abs(chunk) > SILENCE) > rate // 100:
            heard = encoder.run({"input_features": spectrogram(chunk, rate)})["heard"]
            with ExitStack() as cleanup:
                text = decode(decoder, tokenizer, keep(heard), keep)
            yield text


def decode(decoder, tokenizer, heard, keep):
    """One chunk's text. `keep` stores a tensor on the server until this is done."""
    slots = [
        f"{layer}.{side}.{kind}"
        for layer in range(LAYERS)
        for side in ("decoder", "encoder")
        for kind in ("key", "value")
    ]
    cache = dict.fromkeys(slots, np.zeros((1, HEADS, 0, DEPTH), np.float32))
    ids, tokens = list(map(tokenizer.token_to_id, PROMPT)), []
    while len(tokens) < MOST_TOKENS and ids != [tokenizer.token_to_id("<|endoftext|>")]:
        inputs = {
            "input_ids": np.array([ids]),
            "encoder_hidden_states": heard,
            "use_cache_branch": np.array([bool(tokens)]),
        }
        out = decoder.run(inputs | {f"past_key_values.{slot}": cache[slot] for slot in slots})
        for slot in slots:
            if "decoder" in slot:
                cache[slot] = out[f"present.{slot}"]
            elif not tokens:  # these never change, so the server keeps them
                cache[slot] = keep(out[f"present.{slot}"])
        ids = [int(out["logits"].numpy()[0, -1].argmax())]
        tokens += ids
    return tokenizer.decode(tokens).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wav", nargs="?")
    parser.add_argument("--url", default="http://localhost:8000")
    args = parser.parse_args()
    with Client(args.url) as client:
        sound, rate = read(args.wav) if args.wav else speak(client)
        for text in transcribe(client, sound, rate):
            print(text, flush=True)


if __name__ == "__main__":
    main()
