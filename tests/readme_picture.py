"""The README's picture: the quick start's plan, on the sandbox's Kubernetes, as an SVG."""

import re
from html import escape
from pathlib import Path

from tests.sandbox.kubectl import Kubectl
from tests.support import cli

ROOT = Path(__file__).parents[1]
PICTURE = ROOT / "docs" / "plan.svg"
_PRICES = {"currency": "USD", "cpu": "0.04", "memory": "0.005"}
# By ANSI code.
_STYLES = {
    "1": 'fill="#ffffff" font-weight="bold"',
    "2": 'fill="#8b949e"',
    "31": 'fill="#ff7b72"',
    "32": 'fill="#56d364"',
    "33": 'fill="#e3b341"',
    "35": 'fill="#d2a8ff"',
    "36": 'fill="#56d4dd"',
}
_CODE = re.compile(r"\x1b\[(\d+)m")
_COLUMN, _ROW, _MARGIN = 7.9, 18, 16


def terminal_text():
    """Only the names of the namespace and the server, which are new each time, are replaced."""
    with Kubectl.in_new_namespace() as kubectl:
        rates = [f"--from-literal={key}={rate}" for key, rate in _PRICES.items()]
        kubectl("create", "configmap", "rayinfra-prices", *rates)
        kubectl("create", "quota", "team", "--hard=requests.cpu=16,requests.memory=64Gi")
        arguments = ["plan", "--provider", "kuberay", "--namespace", kubectl.namespace]
        env = {"FORCE_COLOR": "1", "NO_COLOR": ""}
        plan = cli.rayinfra(*arguments, cwd=ROOT / "examples" / "quickstart", env=env).stdout
    text = f"$ rayinfra {' '.join(arguments)}\n{plan}".replace(kubectl.namespace, "ml")
    return re.sub(r"context \S+ \(https://[^)]*\)", "context prod (https://k8s.example.com)", text)


def svg(text):
    lines = text.splitlines()
    width = round(max(len(_CODE.sub("", line)) for line in lines) * _COLUMN) + 2 * _MARGIN
    height = len(lines) * _ROW + 2 * _MARGIN
    rows = []
    for number, line in enumerate(lines, 1):
        style = _STYLES[code[1]] if (code := _CODE.match(line)) else 'fill="#e6edf3"'
        plain = escape(_CODE.sub("", line)).replace(" ", "&#160;")
        rows.append(f'<text x="{_MARGIN}" y="{_MARGIN + number * _ROW - 5}" {style}>{plain}</text>')
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-size="13" '
            'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">',
            f'<rect width="{width}" height="{height}" rx="8" fill="#0d1117"/>',
            *rows,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    from tests.sandbox.layout import Sandbox

    if Sandbox.current() is None:
        raise SystemExit("It makes a namespace, so it runs only in the sandbox: scripts/picture")
    PICTURE.write_text(svg(terminal_text()))
