import { escaped } from './svg.ts';
import type { Table } from './tables.ts';

export const tags = (name: string, texts: readonly string[]): string =>
  texts.map((text) => `<${name}>${escaped(text)}</${name}>`).join('');

/** An interval goes below its score where columns are many, and is never split itself. */
const figure = (text: string): string =>
  `<td>${text
    .split(/ (?=\()/)
    .map((part) => tags('span', [part]))
    .join(' ')}</td>`;

/** Nothing, if it has no rows. */
export function table({ head, rows }: Table): string {
  if (rows.length === 0) return '';
  const body = rows
    .map(([name = '', ...rest]) => `<tr>${tags('td', [name])}${rest.map(figure).join('')}</tr>`)
    .join('\n');
  return `<div class="table"><table><thead><tr>${tags('th', head)}</tr></thead><tbody>${body}</tbody></table></div>`;
}
