import { setTimeout as sleep } from 'node:timers/promises';
import { readSchedule, retireKeys, SYNC_MS } from '@tacet/gateway/keys';
import { type GatewayState, noStore, readPublished, stateSchema } from '@tacet/gateway/state';
import { flag } from '@tacet/runtime/settings';
import { KemId, kemName } from '@tacet/shared/ohttp';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { printJson, table } from '../output.ts';
import { withState } from './state.ts';

export const list: Run = async (invocation) => {
  const { json } = await invocation.settings(z.object({ json: flag.default(false) }));
  const { schedule } = await withState(invocation, readSchedule, { create: false });
  const now = Date.now();
  const periods = schedule.periods.map(({ start, end, keyId, kemId, cell, tokenKeys }) => ({
    state: end <= now ? 'past' : start <= now ? 'current' : 'next',
    start: new Date(start).toISOString(),
    end: new Date(end).toISOString(),
    keyId,
    kem: kemName(kemId ?? KemId.x25519),
    cell,
    scopes: [...new Set(tokenKeys.map(({ scope }) => scope))],
  }));
  if (json) return printJson(periods);
  const rows = periods.map(({ state, start, end, keyId, kem, cell, scopes }) => [
    state,
    start,
    end,
    `${keyId} (${kem})`,
    `${cell.up}/${cell.down} B every ${cell.tickMs} ms`,
    scopes.join(', '),
  ]);
  console.log(table([['PERIOD', 'FROM', 'UNTIL', 'KEY', 'CELLS', 'TOKEN SCOPES'], ...rows]));
};

export const retire: Run = async (invocation) => {
  const settings = await invocation.settings(stateSchema);
  const retireUsed = async (state: GatewayState): Promise<void> => {
    // `account add` makes a store wherever it is pointed. Success there would leave the real keys in force.
    if (!(await readSchedule(state)).bytes && !(await readPublished(state.store))) throw noStore(settings);
    await retireKeys(state);
  };
  await withState(invocation, retireUsed, { create: false });
  // So that the old keys have stopped working by the time this command returns.
  await sleep(2 * SYNC_MS);
  console.error(
    'The keys are retired. Gateways make new ones within seconds, and calls wait for about 90 seconds while clients change over.',
  );
};
