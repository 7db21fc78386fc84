import type { Results } from '../results.ts';
import { describeRun, findings } from './findings.ts';
import { table, tags } from './html.ts';
import { leakSections } from './leaks.ts';
import { accuracyPlot, colour, fractionPlot, frontierPlot, sweepPlot, trafficPlot } from './plots.ts';
import { escaped } from './svg.ts';
import {
  agreementTable,
  classTable,
  cohortTable,
  controlTable,
  evaluations,
  frontierTable,
  insiderTable,
  observerTable,
  paperTable,
  priceTable,
  sweepTable,
  workloadTable,
} from './tables.ts';

const STYLE = `
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 1000px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin: 2.5rem 0 0 }
.table, .plot { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .5rem; text-align: right; border-bottom: 1px solid #8884; overflow-wrap: normal }
td span { white-space: nowrap }
th:first-child, td:first-child { text-align: left; overflow-wrap: anywhere; min-width: 8.5rem }
h3 { margin: 1.75rem 0 0 }
li { margin: .3rem 0 }
.confusion { width: auto }
.confusion td + td, .confusion th + th { text-align: center; min-width: 2rem }
.settings { opacity: .75; font-size: 14px }
.key { margin-right: 1rem }`;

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
      'Each observer guesses a workflow’s class, except that “idle or busy” guesses whether any call was made, and the ' +
      'linking gateway which call is the same client’s next. The upright mark is chance. The intervals of one profile all hold at once with 95% confidence; the linking ' +
      'gateway’s hold singly. An interval that includes chance puts a bound on a leak. The smallest leak detectable is the accuracy at which the link observer would be caught four times in five.',
    shown: anyMeasured,
    body: (results) => accuracyPlot(results) + table(observerTable(results)) + table(cohortTable(results)),
  },
  {
    title: 'What leaked',
    text:
      'The share of each class’s workflows that the link observer named rightly. A class can score high just because ' +
      'the observer names it often, so read it with the matrices below, which show the best observer of each profile that leaks.',
    shown: (results) => classTable(results).rows.length > 0 || leakSections(results) !== '',
    body: (results) => table(classTable(results)) + leakSections(results),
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
    title: 'Accuracy beside price',
    text:
      'Cover with other settings, simulated. The upright marks are chance. A call delay is the mean of a random wait ' +
      'before each call. It hinders the gateway, and makes work outlast more epochs, which the link observer sees.',
    shown: ({ frontier }) => frontier.length > 0,
    body: (results) => frontierPlot(results) + table(frontierTable(results)),
  },
  {
    title: 'The price of other cell shapes',
    text: 'Cover with other ticks and cell sizes, simulated. The line and the table have those that no other beats on both counts.',
    shown: ({ sweep }) => sweep.length > 0,
    body: (results) => sweepPlot(results) + table(sweepTable(results)),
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
<p class="settings">${escaped(describeRun(results))}</p>
${sections.join('\n')}
</body>
</html>
`;
}
