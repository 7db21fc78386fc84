import type { Results } from '../results.ts';
import { describeRun, findings } from './findings.ts';
import { accuracyPlot, colour, fractionPlot, frontierPlot, trafficPlot } from './plots.ts';
import { escaped } from './svg.ts';
import {
  agreementTable,
  controlTable,
  evaluations,
  frontierTable,
  insiderTable,
  observerTable,
  paperTable,
  priceTable,
  type Table,
  workloadTable,
} from './tables.ts';

const STYLE = `
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 860px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin: 2.5rem 0 0 }
.table { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .5rem; text-align: right; border-bottom: 1px solid #8884; overflow-wrap: normal }
td { white-space: nowrap }
th:first-child, td:first-child { text-align: left }
.key { margin-right: 1rem }`;

const tags = (name: string, texts: readonly string[]): string =>
  texts.map((text) => `<${name}>${escaped(text)}</${name}>`).join('');

function table({ head, rows }: Table): string {
  const body = rows.map((row) => `<tr>${tags('td', row)}</tr>`).join('\n');
  return `<div class="table"><table><thead><tr>${tags('th', head)}</tr></thead><tbody>${body}</tbody></table></div>`;
}

function legend(results: Results): string {
  const keys = evaluations(results).map(
    ({ name }, i) => `<span class="key"><span style="color:${colour(i)}">●</span> ${escaped(name)}</span>`,
  );
  return `<p>${keys.join(' ')}</p>`;
}

interface PageSection {
  readonly title: string;
  readonly text: string;
  shown(results: Results): boolean;
  body(results: Results): string;
}

const anyMeasured = (results: Results): boolean => evaluations(results).length > 0;

const SECTIONS: readonly PageSection[] = [
  {
    title: 'Traffic over time',
    text: 'The same workflow under each profile, as the client’s link carries it.',
    shown: anyMeasured,
    body: trafficPlot,
  },
  {
    title: 'Accuracy against chance',
    text:
      'The upright mark is chance. The intervals of one profile all hold at once with 95% confidence; the linking ' +
      'gateway’s hold singly. An interval that includes chance puts a bound on a leak, and does not rule out a smaller one.',
    shown: anyMeasured,
    body: (results) => accuracyPlot(results) + table(observerTable(results)),
  },
  {
    title: 'Accuracy against the fraction seen',
    text: 'How well the link observer does when it has to answer early. The bands are its intervals.',
    shown: (results) => evaluations(results).some(({ byFraction }) => byFraction.length > 0),
    body: (results) => legend(results) + fractionPlot(results),
  },
  {
    title: 'The gateway and the relay',
    text:
      'A gateway that records every frame and draw, and a relay that repeats cells and times the gateway, against live ' +
      'clients that differ in latency and clock. The gap between the two rows on clients is what phase adds.',
    shown: ({ insiders }) => insiders.length > 0,
    body: (results) => table(insiderTable(results)),
  },
  {
    title: 'Price',
    text:
      'The mean workflow, with every byte above TCP that crossed the link while it ran, against direct calls on open ' +
      'connections. The whole session adds what came before and after: under cover, running on to the end of the epoch.',
    shown: anyMeasured,
    body: (results) => table(priceTable(results)),
  },
  {
    title: 'Other workloads',
    text:
      'The same price for other kinds of work. A few of each run live and all are simulated, so the two sides differ ' +
      'by their samples too. The link observer has a chance of 0.125, and gains from work that outlasts an epoch.',
    shown: ({ workloads }) => workloads.length > 0,
    body: (results) => table(workloadTable(results)),
  },
  {
    title: 'The frontier of time against bytes',
    text: 'Cover with other ticks and cell sizes, simulated. The dashed lines are the target.',
    shown: ({ sweep }) => sweep.length > 0,
    body: (results) => frontierPlot(results) + table(frontierTable(results)),
  },
  {
    title: 'Live against simulated',
    text: 'The same workflows, over real sockets and in virtual time.',
    shown: (results) => agreementTable(results).rows.length > 0,
    body: (results) => table(agreementTable(results)),
  },
  {
    title: 'Controls',
    text: 'Simulated, with this run’s workflows: the observers must find nothing in noise, and must find a planted leak.',
    shown: ({ controls }) => controls.length > 0,
    body: (results) => table(controlTable(results)),
  },
  {
    title: 'The published experiment',
    text: 'Our link observer on the four protections of arXiv 2606.07150, with 400 workflows of each class.',
    shown: ({ paper }) => paper.length > 0,
    body: (results) => table(paperTable(results)),
  },
];

/** One file that runs no script and fetches nothing. */
export function renderReport(results: Results): string {
  const sections = SECTIONS.filter(({ shown }) => shown(results)).map(
    ({ title, text, body }) => `<section><h2>${title}</h2><p>${text}</p>${body(results)}</section>`,
  );
  return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>tacet testbed</title>
<style>${STYLE}</style>
</head>
<body>
<h1>What observers learn from tacet’s traffic</h1>
<ul>${tags('li', findings(results))}</ul>
${tags('p', [describeRun(results)])}
${sections.join('\n')}
</body>
</html>
`;
}
