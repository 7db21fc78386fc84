/** The built-in observer's features in plain words. Any other name is left as it is. */
import { WINDOWS } from '../observe/features.ts';

const WAYS: Record<string, string> = { u: 'up', d: 'down' };
const SUBJECTS: Record<string, string> = { gap: 'gap', size: 'message size', 'reply delay': 'wait for a reply' };
const STATISTICS: Record<string, string> = {
  mean: 'the mean',
  deviation: 'the spread of the',
  least: 'the least',
  most: 'the greatest',
  p0: 'the least',
  p10: 'the 10th percentile of the',
  p50: 'the median',
  p90: 'the 90th percentile of the',
  p100: 'the greatest',
};
const WHOLE = new Map([
  ['events', 'the number of messages'],
  ['duration', 'how long the traffic lasts'],
  ['rate', 'messages a second'],
  ['burst', 'the longest run of replies'],
  ['connections', 'the number of connections'],
]);

export function featureInWords(name: string): string {
  const [, window, inWindow] = /^window (\d) (.+)$/.exec(name) ?? [];
  if (inWindow) {
    const [from = 0, to] = [WINDOWS[Number(window) - 1], WINDOWS[Number(window)]];
    return `${featureInWords(inWindow)} ${Number.isFinite(to) ? `from ${from} to ${to} s` : `after ${from} s`}`;
  }
  const [, subject = '', way, statistic = ''] = /^(gap|size|reply delay)( up| down)? (\w+)$/.exec(name) ?? [];
  if (Object.hasOwn(STATISTICS, statistic))
    return `${STATISTICS[statistic]} ${SUBJECTS[subject]}${way ? ` going${way}` : ''}`;
  const [, bin] = /^reply delay bin (\d+)$/.exec(name) ?? [];
  if (bin) return `the number of replies after about ${Math.round(2 ** (Number(bin) / 4) - 1)} ms`;
  const [, ways] = /^directions ([ud]+)$/.exec(name) ?? [];
  if (ways) return `how often messages go ${[...ways].map((letter) => WAYS[letter]).join('-')}`;
  return WHOLE.get(name) ?? name.replace(/^endpoint (?!status )/, 'traffic with ');
}
