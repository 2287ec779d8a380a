"""The report's one file. A run's text enters it only as JSON, and its script makes only text nodes of that."""

import base64
import hashlib
import html
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

_DATA_OPENS, _DATA_CLOSES = '<script type="application/json" id="data">', "</script>"
_MAX_PAGE_BYTES = 512 << 20


def write_page(contents: dict[str, Any]) -> bytes:
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    data = json.dumps(contents, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    own = f"style-src {_hash(style)}; script-src {_hash(script)}"
    allowed = f"default-src 'none'; img-src data:; media-src data:; {own}"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{allowed}; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{html.escape(contents["title"])}: dimos-policy report</title>
<style>{style}</style>
</head>
<body>
<noscript><pre>{html.escape(contents["exports"]["markdown"])}</pre></noscript>
{_DATA_OPENS}{data}{_DATA_CLOSES}
<script>{script}</script>
</body>
</html>
""".encode("utf-8", "replace")


def videos_in(page: Path) -> dict[str, dict[str, Any]]:
    """Those of an earlier page, by the episode's folder. One that is missing or damaged has none."""
    try:
        if not page.is_file() or page.stat().st_size > _MAX_PAGE_BYTES:
            return {}
        data = json.loads(page.read_text("utf-8").partition(_DATA_OPENS)[2].partition(_DATA_CLOSES)[0])
        return {folder: {**video, "asked": int(video["asked"])} for folder, video in data["videos"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        return {}


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
