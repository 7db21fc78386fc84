/** The bulk of a long drill. Each call is the product's own, token and all, but its cells leave at once and with no cover. */
import { randomBytes, randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import type { CallReply, CallRequest, Link } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import { decodeResponse, encodeRequest } from '@tacet/shared/bhttp';
import { concat } from '@tacet/shared/bytes';
import { CALL_ID_BYTES, ClientCall, decodeCell, decodeReplyFrame, NO_BYTES } from '@tacet/shared/call';
import { periodFor } from '@tacet/shared/consistency';
import { type KeyPeriod, parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { MediaType, ProblemType } from '@tacet/shared/http';
import { capacityOf } from '@tacet/shared/pacing';
import { Agent, request as post } from 'undici';
import { Sealer } from '../bench/cells.ts';
import type { Rig } from '../rig/index.ts';
import type { Ordered } from './callers.ts';
import type { DrillFleet } from './fleet.ts';
import type { MakeCall } from './load.ts';
import { AGENT, CALL_TIMEOUT_MS, requestFor, resultOf } from './raw-caller.ts';

/** A wallet changes only a few vouchers at once, which keeps about this many callers supplied. */
const CALLERS_PER_WALLET = 16;
/** After a cell that failed, so that a fleet that is down is not hammered. */
const PAUSE_MS = 500;
/** A fleet answers a cell within a tick, unless a node has been killed under it. */
const CELL_TIMEOUT_MS = 5000;

/** `count` callers. They take their keys from `link`, which must be under `cover` so that it keeps them fresh. */
export async function openCheapCallers(
  rig: Rig,
  { addresses, account }: DrillFleet,
  { link, ordered, count }: { link: Link; ordered: Ordered; count: number },
): Promise<MakeCall[]> {
  const { relay, gatewayKey } = parseAddress(addresses.plain);
  const call = unpaced(link, relay, rig);
  // A wallet under `cover` would spare its lane, and change one voucher at a time.
  const quick: Link = Object.create(link, { call: { value: call }, profile: { value: 'interactive' } });
  const callers: MakeCall[] = [];
  while (callers.length < count) {
    const data = join(rig.dir, randomUUID());
    const wallet = rig.own(await openWallet(quick, { data, gatewayKey, account, quotaShare: 1, oneShot: true }));
    const send: MakeCall = () =>
      ordered({}, async (order) => {
        const signal = AbortSignal.timeout(CALL_TIMEOUT_MS);
        const credential = await wallet.take(AGENT, 'SendMessage', signal);
        await resultOf(call(requestFor({ order, credential, signal })));
      });
    callers.push(...new Array<MakeCall>(Math.min(CALLERS_PER_WALLET, count - callers.length)).fill(send));
  }
  return callers;
}

/** Posts a call's next cell as soon as its last has been answered. */
function unpaced(link: Link, relay: string, rig: Rig): Link['call'] {
  const dispatcher = new Agent({ headersTimeout: CELL_TIMEOUT_MS, bodyTimeout: CELL_TIMEOUT_MS });
  rig.defer(() => dispatcher.destroy());
  const sealers = new WeakMap<KeyPeriod, Sealer>();

  async function exchange(call: ClientCall): Promise<void> {
    const period = periodFor(link.directory, Date.now());
    const sealer = sealers.get(period) ?? new Sealer(period);
    sealers.set(period, sealer);
    const flight = call.cell(capacityOf(period.cell), Date.now());
    const cell = sealer.cell(flight.frames[0]);
    try {
      const headers = { 'content-type': MediaType.request };
      const { statusCode, body } = await post(relay, { dispatcher, method: 'POST', headers, body: cell.bytes });
      const bytes = Buffer.from(await body.arrayBuffer());
      if (statusCode !== 200) {
        const code = bytes.includes(ProblemType.key) ? 'STALE_KEY' : 'GATEWAY_UNREACHABLE';
        throw new TacetError(code, `The relay answered ${statusCode}.`);
      }
      const reply = decodeReplyFrame(decodeCell('down', cell.open(bytes)));
      if (reply) flight.deliver(reply, Date.now());
      flight.end(Date.now());
    } catch (cause) {
      const fault =
        cause instanceof TacetError ? cause : new TacetError('RELAY_UNREACHABLE', 'A cell was lost.', { cause });
      flight.end(Date.now(), fault);
      await sleep(PAUSE_MS);
    }
  }

  async function close(call: ClientCall): Promise<void> {
    while (call.need !== 'done') await exchange(call);
  }

  return async (options: CallRequest): Promise<CallReply> => {
    const { agent, operation, credential = NO_BYTES, method, path, headers = [], body = NO_BYTES, signal } = options;
    const request = encodeRequest({ method, scheme: 'https', authority: agent || '_', path, headers, content: body });
    const call = new ClientCall({ id: randomBytes(CALL_ID_BYTES), agent, operation, credential, request });
    const parts: Uint8Array[] = [];
    while (!call.outcome) {
      signal?.throwIfAborted();
      await exchange(call);
      parts.push(...call.read());
    }
    void close(call);
    if (call.outcome.error) throw call.outcome.error;
    const reply = decodeResponse(concat(parts));
    return { ...reply, body: Readable.from([reply.content]) };
  };
}
