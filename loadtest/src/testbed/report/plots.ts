import { isScored } from '../observe/score.ts';
import { TARGET } from '../price.ts';
import type { Results } from '../results.ts';
import { frontier } from '../simulate/sweep.ts';
import { dot, label, line, mark, type Point, polyline, scale, svg, WIDTH, xAxis, yAxis } from './svg.ts';
import { evaluations } from './tables.ts';

/** Okabe and Ito's, which colour-blind readers can tell apart. */
const COLOURS = ['#d55e00', '#e69f00', '#0072b2', '#009e73', '#cc79a7', '#56b4e9', '#888888'];
/** The colour of the evaluation at this index, in every plot. */
export const colour = (index: number): string => COLOURS[index % COLOURS.length] as string;

const DASHED = { 'stroke-dasharray': '4 3', 'stroke-opacity': 0.7 };
const [LEFT, RIGHT, TOP] = [60, WIDTH - 20, 30];
/** The room that the x axis takes. */
const FOOT = 50;

const yTitle = (text: string): string => label([0, 10], text, 'start');

export function trafficPlot(results: Results): string {
  const all = evaluations(results);
  const [rowHeight, right] = [110, WIDTH - 110];
  const bottom = TOP + rowHeight * all.length;
  const x = scale([0, ...all.map(({ timeline }) => timeline.length)], [LEFT, right]);
  const rates = all.flatMap(({ timeline }) => timeline.flatMap(({ up, down }) => [up / 1000, -down / 1000]));
  const rows = all.flatMap(({ name, timeline }, row) => {
    const top = TOP + rowHeight * row;
    const y = scale([0, ...rates], [top + rowHeight - 22, top], 3);
    const bars = timeline.map(({ up, down }, second) => {
      const [high, low] = [y.at(up / 1000), y.at(-down / 1000)];
      const width = x.at(0.9) - x.at(0);
      return mark('rect', { x: x.at(second), y: high, width, height: low - high, fill: colour(row) });
    });
    return [
      ...yAxis(y, x.pixels, Math.abs),
      ...bars,
      line([LEFT, y.at(0)], [right, y.at(0)]),
      label([right + 9, y.at(0)], name, 'start'),
    ];
  });
  return svg('Traffic over time', bottom + FOOT, [
    yTitle('kB/s, up and down'),
    ...xAxis(x, [bottom, bottom], 'seconds'),
    ...rows,
  ]);
}

export function accuracyPlot(results: Results): string {
  const scores = evaluations(results).flatMap(({ name, observers }, index) =>
    Object.entries(observers).flatMap(([observer, score]) =>
      isScored(score) ? [{ title: `${name}: ${observer}`, fill: colour(index), ...score }] : [],
    ),
  );
  const [rowHeight, left] = [22, 230];
  const bottom = TOP + rowHeight * scores.length;
  const x = scale([0, 1], [left, RIGHT]);
  const rows = scores.flatMap(({ title, fill, chance, low, high, accuracy }, row) => {
    const y = TOP + rowHeight * (row + 0.5);
    return [
      label([left - 9, y], title, 'end'),
      line([x.at(chance), y - 10], [x.at(chance), y + 10], { 'stroke-width': 1.5 }),
      line([x.at(low), y], [x.at(high), y], { stroke: fill, 'stroke-width': 3 }),
      dot([x.at(accuracy), y], 5, { fill }),
    ];
  });
  return svg('Accuracy against chance', bottom + FOOT, [...xAxis(x, [bottom, TOP], 'accuracy'), ...rows]);
}

export function fractionPlot(results: Results): string {
  const bottom = 290;
  const x = scale([0, 1], [LEFT, RIGHT]);
  const y = scale([0, 1], [bottom, TOP]);
  const curves = evaluations(results).flatMap(({ byFraction }, index) => {
    const fill = colour(index);
    const along = (figure: 'low' | 'high' | 'accuracy'): Point[] =>
      byFraction.map((point) => [x.at(point.fraction), y.at(point[figure])]);
    return [
      polyline([...along('low'), ...along('high').reverse()], { fill, 'fill-opacity': 0.12 }),
      polyline(along('accuracy'), { stroke: fill, 'stroke-width': 2 }),
      ...along('accuracy').map((point) => dot(point, 4, { fill })),
    ];
  });
  const chance = y.at(results.chance);
  return svg('Accuracy against the fraction seen', bottom + FOOT, [
    yTitle('accuracy'),
    ...xAxis(x, [bottom, bottom], 'fraction of the trace seen'),
    ...yAxis(y, x.pixels),
    line([LEFT, chance], [RIGHT, chance], DASHED),
    label([LEFT + 2, chance - 9], 'chance', 'start'),
    ...curves,
  ]);
}

export function frontierPlot(results: Results): string {
  const all = evaluations(results);
  const own = all.filter(({ name }) => name === 'cover');
  const prices = [TARGET, ...results.sweep, ...own];
  const bottom = 330;
  const [times, bytes] = [prices.map(({ timeRatio }) => timeRatio), prices.map(({ bytesRatio }) => bytesRatio)];
  const x = scale(times, [LEFT, RIGHT]);
  const y = scale(bytes, [bottom, TOP]);
  const at = (price: (typeof prices)[number]): Point => [x.at(price.timeRatio), y.at(price.bytesRatio)];
  const [targetX, targetY] = at(TARGET);
  return svg('The frontier of time against bytes', bottom + FOOT, [
    yTitle('bytes, × direct'),
    ...xAxis(x, [bottom, bottom], 'time, × direct'),
    ...yAxis(y, x.pixels),
    line([targetX, bottom], [targetX, TOP], DASHED),
    line([LEFT, targetY], [RIGHT, targetY], DASHED),
    ...results.sweep.map((price) => dot(at(price), 3, { 'fill-opacity': 0.3 })),
    polyline(frontier(results.sweep).map(at), { stroke: 'currentColor', 'stroke-width': 1.5 }),
    ...own.flatMap((run) => [
      dot(at(run), 7, { fill: colour(all.indexOf(run)) }),
      label([at(run)[0] - 10, at(run)[1] + 10], 'this run', 'end'),
    ]),
  ]);
}
