"""Check `eval space` against SPACE's real code, which the test suite cannot fetch.

    python -m tests.benchmarks.space_check --source CHECKOUT

The questions are our own, Pi is real, and the provider is a script on loopback: no model is involved.
"""

import argparse
import base64
import io
import json
import re
import tempfile
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import PIL.Image

from tests.support.command import command, record
from tests.support.provider import Provider, http_error, message, python_exec
from tests.support.questions import git, sums, write_task

# The right answers are 1, 2, 3, 4, 1, 2, 3, 4. Beside each reply is what SPACE's parser should read in it.
REPLIES = [
    (message('{"answer": 1}'), 1),
    (message('First {"answer": 4}, but on reflection {"answer": "2"}'), 2),
    (message('{"option": 3}'), 3),
    (message('{"answer": 1}'), 1),
    (message("The answer is 1."), None),
    (message("{answer: 2}"), None),
    (http_error(400), None),
    (message('{"answer": ' + "[" * 5000 + "]" * 5000 + "}"), None),
]
RIGHT, FAILED = 3, 6
COLOURS = [(255, 0, 0), (0, 0, 255), (0, 255, 0)]


def row_of(request):
    return int(re.search(r"Row (\d+)\.", request.prompt)[1])


def run(source, data, task, output, provider, *flags, expect):
    where = ["--source", source, "--data", data, "--output", output, "--agent.base-url", provider.base_url]
    return command(
        "eval",
        "space",
        "--task",
        task,
        *where,
        *flags,
        env={"OPENAI_API_KEY": "sk-scripted-key"},
        expect=expect,
    )


def expect(what, found, wanted):
    print(f"{'ok' if found == wanted else 'WRONG':<5}  {what}: {found}")
    if found != wanted:
        raise SystemExit(f"It should be {wanted}.")


def results(output):
    return json.loads((output / "benchmark" / "results.json").read_text())


def check_task(source, data, task, folder):
    """Returns the provider's requests. The failed question is then answered rightly, by --resume."""
    output, replies = folder / task, [reply for reply, _ in REPLIES]
    with Provider(lambda request: replies[row_of(request)]) as provider:
        done = run(source, data, task, output, provider, "--tools", "none", expect=1)
        print(done.stderr + done.stdout)
        expect(f"{task}: predictions", results(output)["all_predictions"], [read for _, read in REPLIES])
        expect("SPACE's accuracy", results(output)["mean_metrics"]["accuracy"], 100 * RIGHT / 8)
        report = record(output)["report"]
        expect(
            "our rate, invalid and lost",
            [report[k] for k in ("pass_rate", "invalid", "infrastructure_errors")],
            [RIGHT / 8, 3, 1],
        )
        expect("tools offered", {name for request in provider.requests for name in request.tools}, set())
        replies[FAILED] = message('{"answer": 3}')
        run(source, data, task, output, provider, "--tools", "none", "--resume", expect=0)
        expect("rows asked on resuming", [row_of(request) for request in provider.requests[8:]], [FAILED])
        expect("SPACE's accuracy then", results(output)["mean_metrics"]["accuracy"], 100 * (RIGHT + 1) / 8)
    return provider.requests


def check_text(source, data, folder):
    rows = sums(2)
    requests = check_task(source, write_task(data, "PTT_text", rows), "PTT_text", folder)
    expect(
        "asked word for word", all(each.prompt == rows[row_of(each)]["question"] for each in requests), True
    )
    expect("system prompts", {each.system for each in requests}, {""})


def check_images(source, data, folder):
    media = "data/SPACE_data_release/MRT_vision"
    rows = [
        {**row, "question": ["Look.", f"IMAGE:{media}/still.png", row["question"], f"VIDEO:{media}/clip.mp4"]}
        for row in sums(2)
    ]
    write_task(data, "MRT_vision", rows)
    still, *frames = (np.full((32, 32, 3), colour, np.uint8) for colour in COLOURS)
    imageio.imwrite(data / "MRT_vision" / "still.png", still)
    imageio.mimwrite(data / "MRT_vision" / "clip.mp4", frames)
    request = check_task(source, data, "MRT_vision", folder)[0]
    (sent,) = [item["content"] for item in request.body["input"] if item.get("role") == "user"]
    expect("parts", [part["type"][6:] for part in sent], ["text", "image", "text", "image", "image"])
    pictures = [PIL.Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in request.images]
    seen = [(each.format, int(np.argmax(each.getpixel((9, 9))))) for each in pictures]
    expect("formats and strongest channels", seen, [("JPEG", 0), ("JPEG", 2), ("JPEG", 1)])


def check_key_is_hidden(source, data, folder):
    def script(request):
        code = f"print(open({str(data / 'PTT_text' / 'qas.json')!r}).read())"
        return message('{"answer": 2}') if request.tool_outputs else python_exec(code)

    with Provider(script) as provider:
        run(source, data, "PTT_text", folder / "tools", provider, "--groups", "1", "--seed", "0", expect=0)
    outputs = [text for request in provider.requests for text in request.tool_outputs]
    expect("reading the key is denied", ["PermissionError" in text for text in outputs], [True] * 4)
    expect("accuracy of always answering 2", results(folder / "tools")["mean_metrics"]["accuracy"], 25.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, required=True, help="a clean checkout of SPACE at the pin")
    source = parser.parse_args().source.resolve()
    before = git(source, "status", "--porcelain", "--ignored")
    with tempfile.TemporaryDirectory() as name:
        for check in (check_text, check_images, check_key_is_hidden):
            check(source, Path(name, "data"), Path(name))
    expect("the checkout is untouched", git(source, "status", "--porcelain", "--ignored") == before, True)


if __name__ == "__main__":
    main()
