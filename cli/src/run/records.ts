import { once } from 'node:events';
import { exportRecords } from '@tacet/ca2a/audit';
import { readRecords } from '@tacet/gateway/audit';
import { unixSeconds } from '@tacet/runtime/settings';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { printable } from '../output.ts';
import { withState } from './state.ts';

/** Not strict, since `--config` names the gateway's own file. */
const schema = z.object({ since: unixSeconds().optional(), before: unixSeconds().optional() });

/** One record to a line, written as it is read. */
export const exportAll: Run = async (invocation) => {
  const period = await invocation.settings(schema);
  await withState(
    invocation,
    async ({ store }) => {
      let separator = '';
      process.stdout.write('{"records":[');
      for await (const record of exportRecords(readRecords(store), period)) {
        const line = `${separator}\n${printable(JSON.stringify(record))}`;
        if (!process.stdout.write(line)) await once(process.stdout, 'drain');
        separator = ',';
      }
      process.stdout.write('\n]}\n');
    },
    // A mistyped folder must not pass for a gateway that has no records.
    { create: false },
  );
};
