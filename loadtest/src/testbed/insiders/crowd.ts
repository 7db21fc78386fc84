import { join } from 'node:path';
import { startRelay } from '@tacet/relay';
import { silentLogger } from '@tacet/runtime/log';
import { workerUrl } from '@tacet/runtime/threads';
import { decodeCell, decodeFrame, type Frame } from '@tacet/shared/call';
import { type CellShape, formatAddress } from '@tacet/shared/directory';
import { ClientKey, GatewayKey } from '@tacet/shared/ohttp';
import { Rig } from '../../rig/index.ts';
import type { Thread } from '../../rig/threads.ts';
import { startTap } from '../../tap/index.ts';
import { range } from '../numbers.ts';
import { below, type Random } from '../random.ts';
import type { Clients, CrowdMember } from './clients.worker.ts';
import { type RecordedCell, watchDoor } from './door.ts';
import type { CuriousGateway, CuriousOperator } from './operator.worker.ts';

/** Each client's way to the relay takes a time in this range, and its clock is off by up to the other, either way. */
const DELAY_MS = { min: 5, max: 80 };
const CLOCK_OFFSET_MS = 2000;
/** Far more often than keys change, so that none is erased unread. */
const KEYS_EVERY_MS = 30_000;

interface CellKeys {
  readonly opener: GatewayKey;
  readonly sealer: ClientKey;
}

export interface OpenedCell extends RecordedCell {
  /** Cover has none. */
  readonly frame: Frame | undefined;
  /** Another cell with the same content, which the gateway has never seen. */
  reseal(): Uint8Array;
}

/** Running clients, each stocked by its own draw, with a relay and a gateway. */
export interface Crowd extends CuriousGateway {
  readonly clients: Thread<Clients>;
  /** Each client calls an agent of its own. That is the truth by which guesses are scored; no observer is told it. */
  readonly names: readonly string[];
  /** Stops the clients, and opens all that they sent with the gateway's keys. The gateway goes on. */
  disperse(): Promise<{ cells: OpenedCell[]; lateMs: number }>;
}

export interface CrowdOptions {
  readonly size: number;
  readonly cell: CellShape;
  readonly random: Random;
  readonly signal: AbortSignal | undefined;
}

/** Gathers a crowd for `experiment`, and clears it away afterwards or on the signal. */
export async function withCrowd<T>(options: CrowdOptions, experiment: (crowd: Crowd) => Promise<T>): Promise<T> {
  const { size, cell, random, signal } = options;
  const rig = new Rig('testbed');
  const operator = rig.thread<CuriousOperator>(workerUrl('./operator.worker', import.meta.url), 'TESTBED_FAILED');
  rig.defer(() => operator.call('close'));
  const clients = rig.thread<Clients>(workerUrl('./clients.worker', import.meta.url), 'TESTBED_FAILED');
  const interrupt = (): void => void clients.close();
  signal?.addEventListener('abort', interrupt);
  try {
    const names = range(size).map((index) => `client-${index}`);
    const operated = await operator.call('start', { data: join(rig.dir, 'gateway'), cell, names });
    const keys = new Map<number | undefined, CellKeys>();
    const readKeys = async (): Promise<void> => {
      for (const { keyId, secretKey } of await operator.call('keys')) {
        const opener = new GatewayKey(keyId, secretKey);
        keys.set(keyId, { opener, sealer: new ClientKey(opener.config) });
      }
    };
    const reading = setInterval(() => readKeys().catch(interrupt), KEYS_EVERY_MS);
    rig.defer(() => clearInterval(reading));
    const door = rig.own(await watchDoor(operated.gatewayUrl));
    // Every client comes from one address, so a limit for each address would be a limit on the crowd.
    const relay = rig.own(await startRelay({ port: 0, gateway: door.url, clientRate: 0 }, { logger: silentLogger }));
    const members: CrowdMember[] = [];
    for (const [index, agent] of names.entries()) {
      signal?.throwIfAborted();
      const delayMs = DELAY_MS.min + random() * (DELAY_MS.max - DELAY_MS.min);
      const tap = rig.own(await startTap({ target: `${relay.url}/ohttp`, delayMs }));
      members.push({
        address: formatAddress({ relay: tap.url, gatewayKey: operated.gatewayKey, agent }),
        account: operated.secrets[index] as string,
        data: join(rig.dir, agent),
        clockOffsetMs: below(random, 2 * CLOCK_OFFSET_MS) - CLOCK_OFFSET_MS,
      });
    }
    await Promise.all(members.map((member, index) => clients.call('join', index, member)));
    // A call from an empty wallet is next to its draw under any design, so each client's first is left out.
    await Promise.all(members.map((_, index) => clients.call('send', index)));

    const disperse: Crowd['disperse'] = async () => {
      const lateMs = await clients.call('leave');
      await readKeys();
      const cells = door.cells.map(({ at, sealed }) => {
        const { opener, sealer } = keys.get(sealed[0]) as CellKeys;
        const { plaintext } = opener.open(sealed);
        const reseal = (): Uint8Array => sealer.seal(plaintext).bytes;
        return { at, sealed, reseal, frame: decodeFrame(decodeCell('up', plaintext)) };
      });
      return { cells, lateMs };
    };
    return await experiment({ ...operated, clients, names, disperse });
  } catch (error) {
    signal?.throwIfAborted();
    throw error;
  } finally {
    signal?.removeEventListener('abort', interrupt);
    await clients.close();
    await rig.close();
  }
}
