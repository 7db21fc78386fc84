import { randomBytes } from 'node:crypto';
import { decodeResponse, encodeRequest } from '@tacet/shared/bhttp';
import { concat, decodeUtf8 } from '@tacet/shared/bytes';
import { CALL_ID_BYTES, ClientCall, type Flight, NO_BYTES } from '@tacet/shared/call';
import { capacityOf, type Emission } from '@tacet/shared/pacing';
import type { DirectoryKeeper } from '../destination/directory-keeper.ts';
import type { Carrier } from '../lane/carrier.ts';

/** The call is given up once both have run out. */
const MAX_EXCHANGES = 20;
const PATIENCE_MS = 5000;

export interface ProbeAnswer {
  readonly sentAt: number;
  /** When each part of the reply arrived. */
  readonly arrivals: readonly number[];
  readonly gatewayTime: number;
}

/** Makes the gateway's `Probe` call over one kind of carrier, and lets no fault pass with a retry. */
export async function probeCall(
  carrier: Carrier,
  keeper: DirectoryKeeper,
  kind: Emission['carrier'],
): Promise<ProbeAnswer> {
  const request = encodeRequest({
    method: 'GET',
    scheme: 'https',
    authority: '_',
    path: '/probe',
    headers: [],
    content: NO_BYTES,
  });
  const call = new ClientCall({
    id: randomBytes(CALL_ID_BYTES),
    agent: '',
    operation: 'Probe',
    credential: NO_BYTES,
    request,
  });
  const parts: Uint8Array[] = [];
  const arrivals: number[] = [];
  call.onProgress = (): void => {
    const news = call.read();
    if (news.length > 0) arrivals.push(Date.now());
    parts.push(...news);
  };
  const exchange = (via: Emission['carrier']): Promise<void> =>
    new Promise((resolve, reject) => {
      const now = Date.now();
      const sent = via === 'cell' ? call.cell(capacityOf(keeper.at(now).cell), now) : call.run(now);
      const end: Flight['end'] = (at, cause) => {
        sent.end(at, cause);
        if (cause) reject(cause);
        else resolve();
      };
      carrier.prepare({ carrier: via, flight: { ...sent, end } }, now)();
    });

  const sentAt = Date.now();
  for (let count = 0; !call.outcome && (count < MAX_EXCHANGES || Date.now() - sentAt < PATIENCE_MS); count++)
    await exchange(kind);
  if (!call.outcome) throw new Error('The gateway did not finish its answer.');
  if (call.outcome.error) throw call.outcome.error;
  await exchange('cell');
  return { sentAt, arrivals, gatewayTime: Number.parseInt(decodeUtf8(decodeResponse(concat(parts)).content), 10) };
}

/** Half of the gateway's pause between the two lines of its answer. */
const MIN_SPREAD_MS = 250;
/** A hop that buffers does so every time. A lost packet or a busy machine joins the two parts only now and then. */
const TRIES = 4;

/** Passes once the parts of an answer arrive apart. */
export async function unbuffered(ask: () => Promise<Pick<ProbeAnswer, 'arrivals'>>): Promise<string> {
  for (let tries = 0; tries < TRIES; tries++) {
    const { arrivals } = await ask();
    const spreadMs = (arrivals.at(-1) ?? 0) - (arrivals[0] ?? 0);
    if (spreadMs >= MIN_SPREAD_MS) return `Two parts sent 500 ms apart arrived ${spreadMs} ms apart.`;
  }
  throw new Error(
    `Two parts sent 500 ms apart arrived together, ${TRIES} times. A hop buffers replies: turn that off, or use --no-runs.`,
  );
}
