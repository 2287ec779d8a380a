"""Which SPACE we run: its pins, and its tasks."""

from dimos_policy.errors import Refused, unknown

SOURCE_URL = "https://github.com/apple/ml-space-benchmark.git"
COMMIT = "564e43932adc84543800dd56b99cee37efaeabd8"
DATA_URL = "https://ml-site.cdn-apple.com/datasets/space/space.tar.gz"
DATA_SHA256 = "fd4cc8964224f4732d8741ee298b8bbd43f11123911846ef78278b4a3f3ce82d"
DATA_FOLDER = "SPACE_data_release"
QUESTION_FILE = "qas.json"
GROUP_ROWS = 4

TEXT_TASKS = {
    "CBTT_text": 50,
    "DirectionEstimationBEVText": 150,
    "DistanceEstimationBEVText": 135,
    "JLO_text": 50,
    "MPFB_text": 50,
    "MRT_text": 40,
    "MapSketchingBEVText": 30,
    "PTT_text": 100,
    "SAdd_text": 50,
    "SAtt_text": 100,
}
"""With the number of stimuli in the official data."""

IMAGE_TASKS = (
    *(f"{name}_vision" for name in ("CBTT", "JLO", "MPFB", "MRT", "PTT", "SAdd", "SAtt", "WLT")),
    *(
        f"{name}{view}"
        for name in ("DirectionEstimation", "DistanceEstimation", "MapSketching")
        for view in ("BEVImage", "Ego")
    ),
)

_INTERACTIVE = ("routeretracing", "shortcut", "novelshortcut", "mct", "cswm")


def check_task(name: str) -> None:
    if name in TEXT_TASKS or name in IMAGE_TASKS:
        return
    refusal = unknown("SPACE task", name, [*TEXT_TASKS, *IMAGE_TASKS])
    if name.lower().startswith(_INTERACTIVE):
        raise Refused(f"SPACE's interactive tasks are not supported yet. {refusal}")
    raise refusal
