/* The pages' style sheet. It is in lines, since C promises no string longer than 4,095 bytes. */
#include "html.h"

static const char *const lines[] = {
    /* Colours. Whatever is drawn takes its own from `color`, which these classes set. */
    ":root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --line: #e1e4ea; --wash: .3;",
    "  --ink: #1b2029; --dim: #5b6573; --bad: #cc2f2f; --good: #147d5f; --warn: #8f5e00;",
    "  --c0: #3573dc; --c1: #d9730d; --c2: #17936f; --c3: #8a5cd6; --c4: #c7508f; --c5: #7d8796 }",
    "@media (prefers-color-scheme: dark) {",
    "  :root { --page: #101318; --card: #191d25; --line: #2c333f; --wash: .38;",
    "    --ink: #e6e9ef; --dim: #9aa4b2; --bad: #ff7d7d; --good: #41c79f; --warn: #ecbb53;",
    "    --c0: #6ba1ff; --c1: #f5a04c; --c2: #41c79f; --c3: #b294f2; --c4: #ec82b8; --c5: #8e99a9 } }",
    ".c0, .base { color: var(--c0) } .c1, .new { color: var(--c1) } .c2 { color: var(--c2) }",
    ".c3 { color: var(--c3) } .c4 { color: var(--c4) } .c5 { color: var(--c5) }",
    ".bad { color: var(--bad) } .good { color: var(--good) } .dim { color: var(--dim) }",
    ".warm { color: var(--ink) }",

    /* Text and cards. */
    "* { box-sizing: border-box }",
    "body { margin: 0 auto; padding: 28px 20px; max-width: 1160px; background: var(--page);",
    "  color: var(--ink); font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums }",
    "h1, h2, h3, p, li, .name, .left, .tile { overflow-wrap: anywhere }",
    "h1 { margin: 2px 0 18px; font-size: 22px; line-height: 1.25 }",
    "h2 { margin: 0 0 10px; font-size: 16px }",
    "h3 { margin: 18px 0 4px; font-size: 14px }",
    "p { margin: 8px 0 }",
    "h2 + p { margin: -6px 0 12px }",
    ".note, small, footer { color: var(--dim); font-size: 13px; font-weight: 400 }",
    "footer { margin-top: 18px }",
    "section, .tile { background: var(--card); border: 1px solid var(--line); border-radius: 8px }",
    "section { margin-top: 14px; padding: 16px 18px }",
    "section:empty { display: none }",
    ".tiles { display: flex; flex-wrap: wrap; gap: 10px }",
    ".tile { flex: 1 1 150px; padding: 11px 14px }",
    ".tile > * { display: block }",
    ".tile b { font-size: 21px; font-weight: 600 }",
    ".warnings { border-left: 4px solid var(--warn) }",
    ".warnings ul { margin: 0; padding-left: 18px }",
    ".badge { padding: 1px 8px; border: 1px solid; border-radius: 10px; font-size: 11px }",

    /* Tables. In one of class `plots`, each row ends in a plot. */
    ".scroll { overflow-x: auto }",
    "table { width: 100%; border-collapse: collapse; font-size: 13px }",
    "th, td { padding: 5px 0 5px 11px; text-align: right }",
    "th:first-child, td:first-child { padding-left: 0 }",
    "th { color: var(--dim); font-size: 12px; font-weight: 600; vertical-align: bottom }",
    "td { border-top: 1px solid var(--line); white-space: nowrap }",
    ".left, .name, .plot { text-align: left }",
    "td.left, td.name { white-space: normal; min-width: 140px }",
    "td.left:empty { min-width: 0; padding: 0 }",
    ".plots { font-size: 14px }",
    ".plot { width: 36%; padding-left: 22px }",
    ".bar { height: 8px; min-width: 1px; margin: 3px 0; border-radius: 2px; background: currentColor }",

    /* Charts. */
    "svg { display: block }",
    "text { font-size: 11px; fill: var(--dim) }",
    "path { vector-effect: non-scaling-stroke }",
    ".axes { margin: 0 4px 0 66px }",
    ".axes svg, .spread svg { overflow: visible }",
    ".grid { stroke: var(--line) }",
    ".solid { fill: currentColor }",
    "rect.solid:hover { opacity: .6 }",
    ".wash { fill: currentColor; opacity: var(--wash) }",
    ".stroke { fill: none; stroke: currentColor; stroke-width: 1.5 }",
    ".dots { stroke: currentColor; stroke-width: 6; stroke-linecap: round; opacity: .8 }",
    ".dots.bad { stroke-width: 8; stroke-linecap: square; opacity: 1 }",
    ".mark { stroke: var(--ink); stroke-width: 1.5 }",
    ".tail { stroke-dasharray: 2 2 }",
    ".flame rect { fill: currentColor; fill-opacity: var(--wash); stroke: var(--card); stroke-width: 2 }",
    ".flame svg:hover rect { fill-opacity: .6 }",
    ".flame div { padding: 0 3px 0 5px; color: var(--ink); font-size: 12px; line-height: 22px;",
    "  overflow: hidden; white-space: nowrap; text-overflow: ellipsis }",
    ".key { display: inline-block; margin-right: 14px }",
    ".key i { display: inline-block; width: 9px; height: 9px; margin-right: 5px; border-radius: 5px;",
    "  background: currentColor }",
    ".key i.bad { border-radius: 0 }",

    /* On a narrow window, what has the class `wide` goes, and a row's plot goes under its figures. */
    "@media (max-width: 860px) {",
    "  body { padding: 18px 10px; font-size: 13px }",
    "  section { padding: 14px 12px }",
    "  h1, .tile b { font-size: 17px }",
    "  .plots { font-size: 12px }",
    "  .plots tr { display: flex; flex-wrap: wrap }",
    "  .plots tr + tr { border-top: 1px solid var(--line) }",
    "  .plots td, .plots th { flex: 0 0 72px; padding: 5px 0 2px; border: 0 }",
    "  .plots .name { flex: 1 1 0; min-width: 0 }",
    "  .plots td.plot, .plots td.verdict { flex: 0 0 100%; padding: 0 0 6px; text-align: left }",
    "  .wide, th.plot, th.verdict, .verdict:empty { display: none } }",
};

void html_style(sink *out) {
    for (size_t i = 0; i < STAGETIMER_COUNT_(lines); i++) {
        stagetimer_putf_(out, "%s\n", lines[i]);
    }
}
