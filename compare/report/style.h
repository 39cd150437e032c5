#pragma once

namespace kassay::html {

inline constexpr const char* kStyle = R"(
:root { color-scheme: light dark; --ink: #1c2330; --faint: #5b6575; --paper: #fff; --panel: #f4f6f9; --line: #d5dae2;
  --pass: #176b3a; --pass-bg: #e1f3e7; --fail: #b3261e; --fail-bg: #fde8e6; --blue: #2f6fb5; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e3e7ee; --faint: #9aa4b4; --paper: #14181f; --panel: #1d232d; --line: #39424f;
    --pass: #6fd394; --pass-bg: #173324; --fail: #ff8f86; --fail-bg: #3d1e1c; --blue: #6aa9ea; }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 66rem; margin: 0 auto; padding: 1rem 1.25rem 3rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin-bottom: .3rem; }
h2 { font-size: 1.2rem; margin-top: 2rem; border-bottom: 1px solid var(--line); }
h3 { font-size: 1rem; margin: .2rem 0 .5rem; }
a { color: inherit; }
pre, code { font: 13px/1.45 ui-monospace, monospace; white-space: pre-wrap; margin: .4rem 0; }
code { user-select: all; }
p { margin: .4rem 0; }
.note, figcaption { color: var(--faint); font-size: 13px; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; }
th, td { border: 1px solid var(--line); padding: .2rem .6rem; text-align: left; }
#matrix th, #matrix td, .status { white-space: nowrap; }
#matrix thead th { white-space: normal; overflow-wrap: normal; font-size: 13px; }
#matrix td { text-align: center; font-size: 13px; }
#tree, #tree ul { list-style: none; padding-left: 0; margin: .1rem 0; }
#tree ul { margin-left: .3rem; padding-left: 1.1rem; border-left: 1px solid var(--line); }
.pass { color: var(--pass); } td.pass { background: var(--pass-bg); }
.fail { color: var(--fail); } td.fail { background: var(--fail-bg); font-weight: 600; }
.skip { color: var(--faint); }
article { background: var(--panel); border-radius: 6px; padding: .7rem 1rem; margin: 1rem 0; }
article.failure, article.regression { border-left: 4px solid var(--fail); }
.changes { width: 100%; table-layout: fixed; margin: .5rem 0; font-size: 14px; }
.changes th:first-child { width: 46%; } .changes .status { white-space: normal; }
.diagnosis { font-weight: 600; white-space: pre-wrap; }
summary { cursor: pointer; }
details table { font-size: 13px; width: 100%; margin: .5rem 0; }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 26rem), 1fr)); gap: .5rem; }
figure { margin: .4rem 0; }
svg text { font-size: 11px; fill: var(--faint); }
.frame { fill: none; stroke: var(--line); }
.right, .unjudged, .beyond, .legal, .unwritten, [class^=wrong] { fill: currentColor; }
.right { color: var(--pass-bg); } .beyond { color: var(--fail-bg); } .unjudged { color: var(--line); }
.legal { color: var(--blue); } .unwritten { color: #8a4fd0; }
.wrong1 { color: #f2a65a; } .wrong2 { color: #e8783f; } .wrong3 { color: #d94a2c; } .wrong4 { color: #c4201a; }
path { fill: none; stroke: currentColor; stroke-width: 1.3; }
.series0 { color: var(--blue); } .series1 { color: #d9822b; } .series2 { color: #9b59b6; }
)";

}  // namespace kassay::html
