/** For each profile that leaks: its causes, what was taken for what, and the features that carried it. */
import { sum } from '../numbers.ts';
import { type Breakdown, isScored } from '../observe/score.ts';
import type { Results } from '../results.ts';
import { featureInWords } from './feature-names.ts';
import { tags } from './html.ts';
import { evaluations, scoreText } from './tables.ts';

/** A larger matrix cannot be read on a page. */
const MAX_CLASSES_SHOWN = 24;

export function leakSections(results: Results): string {
  const sections = evaluations(results).flatMap(({ name, observers, breakdowns, causes }) => {
    const winners = Object.entries(observers).flatMap(([observer, score]) =>
      isScored(score) && score.low > score.chance ? [{ observer, score }] : [],
    );
    // A leak of the class says more than one of being busy.
    const lead = ({ observer, score }: (typeof winners)[number]): number =>
      observer === 'idle or busy' ? -1 : score.accuracy;
    const [best] = winners.sort((a, b) => lead(b) - lead(a));
    if (!best) return [];
    const breakdown = breakdowns[best.observer] as Breakdown;
    // The sequence classifier's filters have no names, so the forest's features speak for it.
    const speaker = best.observer === 'sequence' ? winners.find(({ observer }) => observer === 'link') : best;
    const features = breakdowns[speaker?.observer ?? '']?.features.map((one) => featureInWords(one.name));
    const leaning = features?.length ? [`“${speaker?.observer}” relied most on: ${features.join('; ')}.`] : [];
    return [
      tags('h3', [`${name}: “${best.observer}” scores ${scoreText(best.score)}`]),
      tags('p', [...causes.map(({ cause, remedy }) => `${cause} ${remedy}`), ...leaning]),
      confusion(breakdown),
    ];
  });
  return sections.join('');
}

function confusion({ classes, confusion: counts }: Breakdown): string {
  if (classes.length > MAX_CLASSES_SHOWN) return tags('p', ['The confusion matrix is in results.json.']);
  const rows = classes.map(({ label }, row) => {
    const own = counts[row] ?? [];
    const cells = own.map((count) => {
      const share = count / sum(own);
      return `<td style="background:rgb(0 114 178/${(0.6 * share).toFixed(2)})">${Math.round(100 * share) || '·'}</td>`;
    });
    return `<tr>${tags('td', [`${letter(row)}: ${label}`])}${cells.join('')}</tr>`;
  });
  const head = tags('th', ['% of each class taken for', ...classes.map((_, column) => letter(column))]);
  return `<div class="table"><table class="confusion"><thead><tr>${head}</tr></thead><tbody>${rows.join('')}</tbody></table></div>`;
}

const letter = (index: number): string => String.fromCharCode(65 + index);
