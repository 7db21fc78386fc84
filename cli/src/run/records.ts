import { once } from 'node:events';
import { exportRecords } from '@tacet/ca2a/audit';
import { readRecords } from '@tacet/gateway/audit';
import type { Run } from '../command.ts';
import { printable } from '../output.ts';
import { withState } from './state.ts';

/** One record to a line, written as it is read. */
export const exportAll: Run = (invocation) =>
  withState(invocation, async ({ store }) => {
    let separator = '';
    process.stdout.write('{"records":[');
    for await (const record of exportRecords(readRecords(store))) {
      if (!process.stdout.write(`${separator}\n${printable(JSON.stringify(record))}`))
        await once(process.stdout, 'drain');
      separator = ',';
    }
    process.stdout.write('\n]}\n');
  });
