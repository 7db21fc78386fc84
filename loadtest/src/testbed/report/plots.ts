import { isScored, type Score, type Unscored } from '../observe/score.ts';
import type { Results } from '../results.ts';
import { unbeaten } from '../simulate/sweep.ts';
import { dot, label, line, mark, type Point, polyline, type Scale, scale, svg, WIDTH, xAxis, yAxis } from './svg.ts';
import { evaluations, variantName } from './tables.ts';

/** Okabe and Ito's, which colour-blind readers can tell apart. */
const COLOURS = ['#d55e00', '#e69f00', '#0072b2', '#009e73', '#cc79a7', '#56b4e9', '#888888'];
/** The colour of the evaluation at this index, in every plot. */
export const colour = (index: number): string => COLOURS[index % COLOURS.length] as string;

const DASHED = { 'stroke-dasharray': '4 3', 'stroke-opacity': 0.7 };
const [LEFT, RIGHT, TOP] = [60, WIDTH - 20, 30];
/** The room that the x axis takes. */
const FOOT = 50;

const yTitle = (text: string): string => label([0, 10], text, 'start');

/** Text in a plot cannot wrap. The tables have the whole name. */
function short(name: string, most: number): string {
  const characters = [...name];
  return characters.length > most ? `${characters.slice(0, most - 1).join('')}…` : name;
}

export function trafficPlot(results: Results): string {
  const all = evaluations(results);
  const [rowHeight, right] = [120, WIDTH - 110];
  const bottom = TOP + rowHeight * all.length;
  const x = scale([0, ...all.map(({ timeline }) => timeline.length)], [LEFT, right]);
  const rates = all.flatMap(({ timeline }) => timeline.flatMap(({ up, down }) => [up / 1000, -down / 1000]));
  const rows = all.flatMap(({ name, timeline }, row) => {
    const top = TOP + rowHeight * row;
    const y = scale([0, ...rates], [top + rowHeight - 40, top], 3);
    const bars = timeline.map(({ up, down }, second) => {
      const [high, low] = [y.at(up / 1000), y.at(-down / 1000)];
      const width = x.at(0.9) - x.at(0);
      return mark('rect', { x: x.at(second), y: high, width, height: low - high, fill: colour(row) });
    });
    return [
      ...yAxis(y, x.pixels, Math.abs),
      ...bars,
      line([LEFT, y.at(0)], [right, y.at(0)]),
      label([right + 9, y.at(0)], short(name, 14), 'start'),
    ];
  });
  return svg('Traffic over time', bottom + FOOT, [
    yTitle('kB/s, up and down'),
    ...xAxis(x, [bottom, bottom], 'seconds'),
    ...rows,
  ]);
}

/** An upright mark at chance, the interval, and the score. */
function scoreMarks({ chance, low, high, accuracy }: Score, x: Scale, y: number, fill: string): string[] {
  return [
    line([x.at(chance), y - 10], [x.at(chance), y + 10], { 'stroke-width': 1.5 }),
    line([x.at(low), y], [x.at(high), y], { stroke: fill, 'stroke-width': 3 }),
    dot([x.at(accuracy), y], 4.5, { fill }),
  ];
}

export function accuracyPlot(results: Results): string {
  const scores = evaluations(results).flatMap(({ name, observers }, index) =>
    Object.entries(observers).flatMap(([observer, score]) =>
      isScored(score) && !score.broken
        ? [{ title: `${short(name, 14)}: ${short(observer, 18)}`, fill: colour(index), ...score }]
        : [],
    ),
  );
  const [rowHeight, left] = [22, 230];
  const bottom = TOP + rowHeight * scores.length;
  const x = scale([0, 1], [left, RIGHT]);
  const rows = scores.flatMap((score, row) => {
    const y = TOP + rowHeight * (row + 0.5);
    return [label([left - 9, y], score.title, 'end'), ...scoreMarks(score, x, y, score.fill)];
  });
  return svg('Accuracy against chance', bottom + FOOT, [...xAxis(x, [bottom, TOP], 'accuracy'), ...rows]);
}

export function fractionPlot(results: Results): string {
  const bottom = 290;
  const x = scale([0, 1], [LEFT, RIGHT]);
  const y = scale([0, 1], [bottom, TOP]);
  const curves = evaluations(results).flatMap(({ byFraction, observers: { link } }, index) => {
    if (isScored(link) && link.broken) return [];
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

/** A long name takes two lines and is not cut, since points may differ only in their last. */
function inLines(name: string): string[] {
  const settings = name.split(', ');
  if (name.length <= 26) return [name];
  const half = Math.ceil(settings.length / 2);
  return [`${settings.slice(0, half).join(', ')},`, settings.slice(half).join(', ')];
}

/** A row for each point: its price in time beside what the link observer and the linking gateway get. */
export function frontierPlot(results: Results): string {
  const points = results.frontier;
  const names = points.map((point) => inLines(variantName(point, results)));
  const rowHeight = names.some(({ length }) => length > 1) ? 36 : 24;
  const [top, left, between] = [TOP + 6, 220, 34];
  const bottom = top + rowHeight * points.length;
  const width = (RIGHT - left - 3 * between) / 4;
  const panel = (index: number, values: number[]): Scale =>
    scale([0, ...values], [left + index * (width + between), left + index * (width + between) + width], 3);
  const yOf = (row: number): number => top + rowHeight * (row + 0.5);
  const framed = (x: Scale, title: string): string[] => [
    label([x.pixels[0], 12], title, 'start'),
    ...xAxis(x, [bottom, top], ''),
  ];
  const bars = (index: number, title: string, values: number[]): string[] => {
    const x = panel(index, values);
    const bar = (value: number, row: number): string =>
      mark('rect', { x: x.at(0), y: yOf(row) - 6, width: x.at(value) - x.at(0), height: 12, fill: '#888888' });
    return [...framed(x, title), ...values.map(bar)];
  };
  const scores = (index: number, title: string, all: (Score | Unscored | undefined)[]): string[] => {
    const x = panel(index, [1]);
    const marks = all.flatMap((score, row) =>
      isScored(score) && !score.broken ? scoreMarks(score, x, yOf(row), colour(3)) : [],
    );
    return [...framed(x, title), ...marks];
  };
  return svg('Accuracy beside price', bottom + 30, [
    ...names.flatMap((lines, row) =>
      lines.map((text, i) => label([left - 14, yOf(row) + 14 * i - 7 * (lines.length - 1)], text, 'end')),
    ),
    ...bars(
      0,
      'time, × direct',
      points.map(({ timeRatio }) => timeRatio),
    ),
    ...bars(
      1,
      'session bytes, × direct',
      points.map(({ sessionBytesRatio }) => sessionBytesRatio),
    ),
    ...scores(
      2,
      'link observer',
      points.map(({ link }) => link),
    ),
    ...scores(
      3,
      'linking among 10',
      points.map(({ linking }) => (isScored(linking) ? linking[1] : linking)),
    ),
  ]);
}

export function sweepPlot({ sweep }: Results): string {
  const bottom = 300;
  const x = scale(
    sweep.map(({ timeRatio }) => timeRatio),
    [LEFT, RIGHT],
  );
  const y = scale(
    sweep.map(({ bytesRatio }) => bytesRatio),
    [bottom, TOP],
  );
  const at = (price: (typeof sweep)[number]): Point => [x.at(price.timeRatio), y.at(price.bytesRatio)];
  return svg('Time against bytes, by cell shape', bottom + FOOT, [
    yTitle('bytes, × direct'),
    ...xAxis(x, [bottom, bottom], 'time, × direct'),
    ...yAxis(y, x.pixels),
    ...sweep.map((price) => dot(at(price), 3, { 'fill-opacity': 0.3 })),
    polyline(unbeaten(sweep).map(at), { stroke: 'currentColor', 'stroke-width': 1.5 }),
  ]);
}
