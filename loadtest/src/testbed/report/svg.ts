/** Scales, axes and marks: as much of a charting library as the report's four plots need. */

export const escaped = (text: string): string =>
  // A name's own direction marks would turn the sentence around it.
  text
    .replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, ' ')
    .replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);

export const WIDTH = 860;

type Attributes = Readonly<Record<string, string | number>>;
export type Point = readonly [x: number, y: number];
type Extent = readonly [from: number, to: number];

const rounded = (value: number): number => Math.round(value * 100) / 100;

function spelled(attributes: Attributes): string {
  return Object.entries(attributes)
    .map(([name, value]) => ` ${name}="${typeof value === 'number' ? rounded(value) : escaped(value)}"`)
    .join('');
}

/** One element, or nothing if a figure that places it is missing, as a ratio to zero is. */
export function mark(name: string, attributes: Attributes, text = ''): string {
  const placed = Object.values(attributes).every((value) => typeof value === 'string' || Number.isFinite(value));
  return placed ? `<${name}${spelled(attributes)}>${escaped(text)}</${name}>` : '';
}

export const line = ([x1, y1]: Point, [x2, y2]: Point, style: Attributes = {}): string =>
  mark('line', { x1, y1, x2, y2, stroke: 'currentColor', ...style });

export const dot = ([cx, cy]: Point, r: number, style: Attributes): string => mark('circle', { cx, cy, r, ...style });

export const label = ([x, y]: Point, text: string, anchor: 'start' | 'middle' | 'end'): string =>
  mark('text', { x, y, dy: '0.32em', 'text-anchor': anchor }, text);

export function polyline(points: readonly Point[], style: Attributes): string {
  const placed = points.filter((point) => point.every(Number.isFinite)).map((point) => point.map(rounded).join(','));
  return mark('polyline', { points: placed.join(' '), fill: 'none', ...style });
}

export function svg(title: string, height: number, marks: readonly string[]): string {
  const frame = { role: 'img', 'aria-label': title, width: WIDTH, height, viewBox: `0 0 ${WIDTH} ${height}` };
  const style = {
    fill: 'currentColor',
    style: 'display:block;max-width:100%;min-width:680px;height:auto;font-size:13px',
  };
  // Any smaller and its text could not be read, so on a phone it scrolls.
  return `<div class="plot"><svg${spelled({ ...frame, ...style })}>${marks.join('')}</svg></div>`;
}

export interface Scale {
  /** The pixel at which a value lies. */
  at(value: number): number;
  readonly pixels: Extent;
  readonly ticks: readonly number[];
}

/** A linear scale that holds all the values and ends on round ones, with about `steps` steps between its ticks. */
export function scale(values: readonly number[], pixels: Extent, steps = 10): Scale {
  const known = values.filter(Number.isFinite).sort((a, b) => a - b);
  const least = known[0] ?? 0;
  const span = (known.at(-1) ?? 0) - least || 1;
  const power = 10 ** Math.floor(Math.log10(span / steps));
  const step = power * ([1, 2, 5].find((factor) => factor * power * 1.5 >= span / steps) ?? 10);
  const first = Math.floor(least / step);
  const count = Math.ceil((least + span) / step) - first;
  return {
    at: (value) => pixels[0] + ((value / step - first) / count) * (pixels[1] - pixels[0]),
    pixels,
    ticks: Array.from({ length: count + 1 }, (_, i) => Number(((first + i) * step).toPrecision(12))),
  };
}

const GRID = { 'stroke-opacity': 0.12 };

/** Ticks and a title below `bottom`, and grid lines up to `top`. */
export function xAxis(x: Scale, [bottom, top]: Extent, title: string): string[] {
  return [
    ...x.ticks.flatMap((tick) => [
      line([x.at(tick), bottom + 6], [x.at(tick), top], GRID),
      label([x.at(tick), bottom + 16], String(tick), 'middle'),
    ]),
    label([x.pixels[1], bottom + 36], title, 'end'),
  ];
}

/** Ticks before `left`, and grid lines as far as `right`. */
export function yAxis(y: Scale, [left, right]: Extent, shown: (tick: number) => number = Number): string[] {
  return y.ticks.flatMap((tick) => [
    line([left - 6, y.at(tick)], [right, y.at(tick)], GRID),
    label([left - 9, y.at(tick)], String(shown(tick)), 'end'),
  ]);
}
