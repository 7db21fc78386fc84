import { setTimeout as sleep } from 'node:timers/promises';
import { outcomeUnknown } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { Admissions } from '../front/calls/admissions.ts';
import type { LiveCall } from '../front/calls/live-call.ts';
import type { CallTable } from '../front/calls/table.ts';

/** A reply that has been sent whole is kept this much longer, in case its client names a gap. */
const LINGER_MS = 3000;

/** Waits for the calls that this node holds to finish, up to `timeoutMs`. Then it breaks the rest, and lets them say so. */
export async function drainCalls(table: CallTable, admissions: Admissions, timeoutMs: number): Promise<void> {
  const stopping = new TacetError('GATEWAY_STOPPING', 'The gateway is stopping. Make the call again.');
  const unknown = outcomeUnknown('The gateway stopped before the call had finished.');
  const awaited = (call: LiveCall): boolean => {
    const heardLately = Date.now() - call.touchedAt < LINGER_MS;
    // Anyone can keep a call that takes no token open, so it is waited for only while its bytes move.
    if (table.routes[call.opening.operation].free) return Date.now() - call.movedAt < LINGER_MS;
    return !call.delivered || heardLately;
  };
  const wait = async (ms: number): Promise<void> => {
    const deadline = Date.now() + ms;
    while (Date.now() < deadline && (admissions.busy || table.calls().some(awaited))) await sleep(25);
  };
  // A mailbox is read for ever and loses nothing when its reader starts again.
  for (const call of table.calls()) if (call.opening.operation === 'ReadMailbox') call.fail(stopping);
  await wait(timeoutMs);
  for (const call of table.calls()) call.fail(call.requestComplete ? unknown : stopping);
  await wait(Math.min(timeoutMs, 1000));
}
