import { existsSync } from 'node:fs';
import { monitorLog, readerFor, readSeries } from '@tacet/gateway/transparency';
import { writePrivate } from '@tacet/runtime/files';
import { flag } from '@tacet/runtime/settings';
import { formatKey, isFault, logKey, originOf, parseWitnesses } from '@tacet/shared/tlog';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { ExitCode, printJson, table } from '../output.ts';
import { readCheckpoint, requireQuorum } from './checkpoints.ts';
import { withState } from './state.ts';

export const list: Run = async (invocation) => {
  const { json } = await invocation.settings(z.object({ json: flag.default(false) }));
  const logs = await withState(
    invocation,
    async (state) =>
      (await Promise.all([readSeries(state, 'keys'), readSeries(state, 'records')])).flatMap((series) =>
        series.map(({ name, size }, at) => ({
          origin: originOf(name),
          key: formatKey(logKey(name)),
          size,
          ended: at < series.length - 1,
        })),
      ),
    { create: false },
  );
  if (json) return printJson(logs);
  const rows = logs.map(({ origin, size, ended, key }) => [origin, `${size}${ended ? ', ended' : ''}`, key]);
  console.log(table([['ORIGIN', 'LEAVES', 'KEY'], ...rows]));
};

const monitorSchema = z.strictObject({
  state: z.string().optional(),
  checkpoint: z.array(z.string()).default([]),
  witness: z.array(z.string()).optional(),
  insecureHttp: flag.optional(),
  json: flag.default(false),
});

export const monitor: Run = async ({ args: [place = ''], settings }) => {
  const flags = await settings(monitorSchema);
  const witnesses = flags.witness && parseWitnesses(flags.witness);
  const earlier = flags.state && existsSync(flags.state) ? [flags.state] : [];
  const seen = [...earlier, ...flags.checkpoint].map(readCheckpoint);
  const { checkpoint, signed, events } = await monitorLog(readerFor(place, flags.insecureHttp), seen, {
    now: Date.now(),
    witnesses,
  });
  const { origin, size } = checkpoint;
  const ok = !events.some(isFault);
  if (ok && witnesses) requireQuorum(checkpoint, witnesses);
  // After a fork the earlier checkpoint is the evidence.
  if (flags.state && !events.some(({ event }) => event === 'fork')) await writePrivate(flags.state, signed);
  // With a mistyped or lost file, the log was compared with nothing.
  if (flags.state && earlier.length === 0) console.error(`${flags.state} did not exist, so this is a first run.`);
  if (flags.json) printJson({ ok, origin, size, events });
  else {
    console.log(`${origin}: ${size} leaves, ${ok ? 'no fault' : 'FAULTY'}`);
    if (events.length > 0) console.log(table(events.map(({ event, leaf, detail }) => [event, `leaf ${leaf}`, detail])));
  }
  return ok ? 0 : ExitCode.failed;
};
