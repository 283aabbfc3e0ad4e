"""What the HTML pages share. Each is self-contained: no script, and nothing to fetch."""

from __future__ import annotations

import html

from hamipy.views.text import printable

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --faint: #5d6672; --paper: #fff; --rule: #dde1e6;
  --pass: #18794e; --fail: #c62a2f; --unknown: #946200; --off: #0b6bcb; --skip: var(--faint);
  --held: #aab2bd; --s0: #0b6bcb; --s1: #c2570c; --s2: #8445bc; --s3: #0e8a80;
  --s4: #c2298a; --s5: #7a7a00; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ed; --faint: #9aa4b1; --paper: #14171c;
  --rule: #30363f; --pass: #4cc38a; --fail: #ff7b7f; --unknown: #f1b53d; --off: #6cb2ff;
  --held: #59626e; --s0: #6cb2ff; --s1: #ffa057; --s2: #c89bf5; --s3: #4fd6c9;
  --s4: #ff8dcc; --s5: #d6d65c; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; line-height: 1.25; } h2 { font-size: 1.1rem; margin: 2rem 0 .25rem; }
p { color: var(--faint); margin: .25rem 0 .75rem; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .3rem .75rem .3rem 0; }
.checks tr { border-top: 1px solid var(--rule); }
tbody th, .label, .figure { white-space: nowrap; width: 1%; font-weight: 500; }
.figure { text-align: right; font-variant-numeric: tabular-nums; }
.bars th, .bars td { padding-block: .1rem; vertical-align: middle; }
.pass { color: var(--pass); } .fail { color: var(--fail); } .unknown { color: var(--unknown); }
.off { color: var(--off); } .skip { color: var(--skip); }
.s0 { color: var(--s0); } .s1 { color: var(--s1); } .s2 { color: var(--s2); }
.s3 { color: var(--s3); } .s4 { color: var(--s4); } .s5 { color: var(--s5); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 .75rem; margin: 0; }
dt { color: var(--faint); } dd { margin: 0; }
svg { display: block; width: 100%; } svg text { fill: var(--faint); font-size: 12px; }
ul { display: flex; flex-wrap: wrap; gap: 0 1.5rem; list-style: none; padding: 0; margin: 0; }
@media (max-width: 40rem) { body { font-size: 13px; } dl { display: block; }
  svg text { font-size: 22px; } }
"""


def escape(text: str) -> str:
    return html.escape(printable(text))


def document(title: str, body: str, style: str = "") -> str:
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{_STYLE}{style}</style></head><body>
{body}
</body></html>
"""
