import { escaped } from './svg.ts';
import type { Table } from './tables.ts';

export const tags = (name: string, texts: readonly string[]): string =>
  texts.map((text) => `<${name}>${escaped(text)}</${name}>`).join('');

/** Nothing, if it has no rows. */
export function table({ head, rows }: Table): string {
  if (rows.length === 0) return '';
  const body = rows.map((row) => `<tr>${tags('td', row)}</tr>`).join('\n');
  return `<div class="table"><table><thead><tr>${tags('th', head)}</tr></thead><tbody>${body}</tbody></table></div>`;
}
