import { once } from 'node:events';
import { exportWithProofs, recordCheckpoint } from '@tacet/gateway/audit';
import { unixSeconds } from '@tacet/runtime/settings';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { printable } from '../output.ts';
import { checkPeriod } from './period.ts';
import { withState } from './state.ts';

/** Not strict, since `--config` names the gateway's own file. */
const schema = z.object({ since: unixSeconds().optional(), before: unixSeconds().optional() });
/** A mistyped folder must not pass for a gateway that has no records. */
const EXISTING = { create: false };
const WRITE_BYTES = 64 * 1024;

/** One record to a line, written as it is read. */
export const exportAll: Run = async (invocation) => {
  const period = await invocation.settings(schema);
  checkPeriod(period);
  await withState(
    invocation,
    async (state) => {
      let held = '';
      for await (const piece of exportWithProofs(state, period)) {
        held += piece;
        if (held.length < WRITE_BYTES) continue;
        if (!process.stdout.write(printable(held))) await once(process.stdout, 'drain');
        held = '';
      }
      process.stdout.write(printable(held));
    },
    EXISTING,
  );
};

export const checkpoint: Run = async (invocation) => {
  const { origin } = await invocation.settings(z.object({ origin: z.string().trim().optional() }));
  process.stdout.write(await withState(invocation, (state) => recordCheckpoint(state, origin), EXISTING));
};
