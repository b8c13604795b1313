"""An overlay's sound, and its time against the picture."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from commands import in_process
from datasets_on_disk import sliding
from pipeline.sources.sound import decode_sound

BEEP = 0.6  # seconds after the first frame


def write_with_a_beep(file, codec, rate, layout, video_start, sound_start, length=1.2):
    with av.open(file, "w") as container:
        video, sound = container.add_stream("libx264", 10), container.add_stream(codec, rate, layout=layout)
        video.codec_context.width, video.codec_context.height = 96, 64
        seconds = sound_start + np.arange(int(length * rate)) / rate - video_start
        samples = 0.5 * np.sin(2 * np.pi * 440 * seconds) * (seconds >= BEEP)
        planes = np.tile(samples.astype(np.float32), (sound.layout.nb_channels, 1))
        heard = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        heard.rate, heard.pts, heard.time_base = rate, round(sound_start * rate), Fraction(1, rate)
        packets = [*sound.encode(heard), *sound.encode()]
        for number, rgb in enumerate(sliding(0, 10)):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
            frame.pts = round(10 * video_start) + number
            packets += video.encode(frame)
        container.mux([*packets, *video.encode()])


def beep_in(file):
    """When it starts and ends, from the first frame."""
    with av.open(file) as container:
        start = next(container.decode(video=0)).time
    with av.open(file) as container:
        loud = [
            frame.time + np.flatnonzero(np.abs(frame.to_ndarray()[0]) > 0.1) / frame.rate
            for frame in container.decode(audio=0)
        ]
    return np.concatenate(loud)[[0, -1]] - start


def predict(run, file):
    return in_process("trainer.predict", "--checkpoint", run, "--device=cpu", file, "--out", "out")


@pytest.mark.parametrize(
    ("file", "codec", "rate", "layout", "video_start", "sound_start"),
    [
        ("phone.mp4", "aac", 44100, "stereo", 0, 0),
        ("late sound.mkv", "libopus", 48000, "mono", 0, 0.3),
        ("early sound.mkv", "pcm_s16le", 8000, "stereo", 0.4, 0),
        ("camcorder.ts", "ac3", 48000, "5.1(side)", 100, 100),
        ("old.avi", "mp2", 32000, "mono", 0, 0),
    ],
)
def test_the_sound_stays_in_time_with_the_picture(file, codec, rate, layout, video_start, sound_start, run):
    write_with_a_beep(file, codec, rate, layout, video_start, sound_start)
    predict(run, file).succeeded()
    # AVI has no times of its own for frames that are stored out of order.
    early = 0.1 if file.endswith("avi") else 0
    assert beep_in("out/overlay.mp4") == pytest.approx(
        [BEEP, sound_start + 1.2 - video_start], abs=0.035 + early
    )


@pytest.mark.parametrize("rate", [44100, 48000])
def test_timestamps_rounded_to_milliseconds_do_not_make_the_sound_drift(rate):
    write_with_a_beep("long.mkv", "aac", rate, "mono", 0, 0, length=20)
    *_, last = decode_sound(Path("long.mkv"))
    with av.open("long.mkv") as container:
        start = container.streams.video[0].start_time * container.streams.video[0].time_base
        *_, stated = container.decode(audio=0)
    assert last.time == pytest.approx(stated.time - start, abs=0.002)


def test_joined_streams_keep_all_their_sound(run):
    write_with_a_beep("part.ts", "aac", 48000, "stereo", 5, 5)
    Path("joined.ts").write_bytes(2 * Path("part.ts").read_bytes())
    predict(run, "joined.ts").succeeded()
    assert beep_in("out/overlay.mp4") == pytest.approx([BEEP, 2.4], abs=0.1)
