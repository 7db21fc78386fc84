import * as Plot from '@observablehq/plot';
import { parseHTML } from 'linkedom';
import { isScored } from '../observe/score.ts';
import { TARGET } from '../price.ts';
import type { Results } from '../results.ts';
import { frontier } from '../simulate/sweep.ts';
import { evaluations } from './tables.ts';

/** Okabe and Ito's, which colour-blind readers can tell apart. */
export const COLOURS = ['#d55e00', '#e69f00', '#0072b2', '#009e73', '#cc79a7', '#56b4e9', '#888888'];
const DASHED = { strokeDasharray: '4 3', strokeOpacity: 0.7 };

function svg(results: Results, ariaLabel: string, options: Plot.PlotOptions): string {
  const { document } = parseHTML('<html></html>');
  const color = { domain: evaluations(results).map(({ name }) => name), range: COLOURS };
  const frame = { width: 860, marginLeft: 60, marginTop: 30, marginBottom: 45, style: { fontSize: '13px' } };
  return String(Plot.plot({ document, ariaLabel, color, ...frame, ...options }));
}

export function trafficPlot(results: Results): string {
  const all = evaluations(results);
  const bars = all.flatMap(({ name, timeline }) =>
    timeline.flatMap(({ up, down }, second) => [
      { name, second, kB: up / 1000 },
      { name, second, kB: -down / 1000 },
    ]),
  );
  return svg(results, 'Traffic over time', {
    height: 80 + 110 * all.length,
    marginRight: 110,
    x: { label: 'seconds' },
    y: { label: 'kB/s, up and down', labelArrow: false, ticks: 3, tickFormat: Math.abs },
    fy: { domain: all.map(({ name }) => name), label: null, padding: 0.2 },
    marks: [
      Plot.rectY(bars, { fy: 'name', x1: 'second', x2: ({ second }) => second + 0.9, y1: 0, y2: 'kB', fill: 'name' }),
      Plot.ruleY([0]),
    ],
  });
}

export function accuracyPlot(results: Results): string {
  const scores = evaluations(results).flatMap(({ name, observers }) =>
    Object.entries(observers).flatMap(([observer, score]) =>
      isScored(score) ? [{ name, row: `${name}: ${observer}`, ...score }] : [],
    ),
  );
  return svg(results, 'Accuracy against chance', {
    height: 80 + 22 * scores.length,
    marginLeft: 230,
    x: { domain: [0, 1], label: 'accuracy', grid: true },
    y: { type: 'band', domain: scores.map(({ row }) => row), label: null },
    marks: [
      Plot.tickX(scores, { y: 'row', x: 'chance', strokeWidth: 1.5 }),
      Plot.ruleY(scores, { y: 'row', x1: 'low', x2: 'high', stroke: 'name', strokeWidth: 3 }),
      Plot.dot(scores, { y: 'row', x: 'accuracy', fill: 'name', r: 5 }),
    ],
  });
}

export function fractionPlot(results: Results): string {
  const points = evaluations(results).flatMap(({ name, byFraction }) =>
    byFraction.map((point) => ({ name, ...point })),
  );
  return svg(results, 'Accuracy against the fraction seen', {
    height: 340,
    x: { domain: [0, 1], label: 'fraction of the trace seen' },
    y: { domain: [0, 1], label: 'accuracy', grid: true },
    marks: [
      Plot.ruleY([results.chance], DASHED),
      Plot.text(['chance'], { x: 0.03, y: results.chance, dy: -9 }),
      Plot.areaY(points, { x: 'fraction', y1: 'low', y2: 'high', fill: 'name', fillOpacity: 0.12 }),
      Plot.line(points, { x: 'fraction', y: 'accuracy', stroke: 'name', strokeWidth: 2, marker: 'circle' }),
    ],
  });
}

export function frontierPlot(results: Results): string {
  const at = { x: 'timeRatio', y: 'bytesRatio' };
  const own = evaluations(results).filter(({ name }) => name === 'cover');
  return svg(results, 'The frontier of time against bytes', {
    height: 380,
    x: { label: 'time, × direct', nice: true },
    y: { label: 'bytes, × direct', nice: true, grid: true },
    marks: [
      Plot.ruleX([TARGET.timeRatio], DASHED),
      Plot.ruleY([TARGET.bytesRatio], DASHED),
      Plot.dot(results.sweep, { ...at, fill: 'currentColor', fillOpacity: 0.3 }),
      Plot.line(frontier(results.sweep), at),
      Plot.dot(own, { ...at, fill: 'name', r: 7 }),
      Plot.text(own, { ...at, text: () => 'this run', textAnchor: 'end', dx: -10, dy: 10 }),
    ],
  });
}
