import type { Results } from '../results.ts';
import { describeRun, findings } from './findings.ts';
import {
  agreementTable,
  cohortTable,
  controlTable,
  frontierTable,
  insiderTable,
  observerTable,
  paperTable,
  priceTable,
  type Table,
  workloadTable,
} from './tables.ts';

/** Users' names stay text, in Markdown and in a terminal. */
const escaped = (text: string): string => text.replace(/[\\`*_[\]<>|&]/g, '\\$&').replace(/[\p{Cc}\p{Cf}]/gu, ' ');

function render({ head, rows }: Table): string {
  const cells = [head, ...rows].map((row) => row.map(escaped));
  const widths = head.map((_, column) => Math.max(3, ...cells.map((row) => row[column]?.length ?? 0)));
  cells.splice(
    1,
    0,
    widths.map((width) => '-'.repeat(width)),
  );
  return cells
    .map((row) => `| ${row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(' | ')} |`)
    .join('\n');
}

/** The findings and the main tables, as `tacet testbed run` prints them. */
export function toMarkdown(results: Results): string {
  const tables = [
    observerTable,
    cohortTable,
    insiderTable,
    priceTable,
    frontierTable,
    workloadTable,
    agreementTable,
    controlTable,
    paperTable,
  ]
    .map((table) => table(results))
    .filter(({ head, rows }) => rows.length > 0 && head.length > 2);
  const list = findings(results).map((line) => `- ${escaped(line)}`);
  return `${[escaped(describeRun(results)), ...tables.map(render), list.join('\n')].filter(Boolean).join('\n\n')}\n`;
}
