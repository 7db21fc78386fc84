/** What the cells between a client and a hub hold, in place of a call's frames. specs/hub.md gives the bytes. */
import { base64url, concat, encodeVarint, Reader } from '../bytes/index.ts';
import { type Cause, cellCapacity, decodeReplyFrame, encodeReplyFrame, refusal } from '../call/index.ts';
import { type CellShape, DEFAULT_CELL } from '../directory/index.ts';
import { TacetError } from '../errors/index.ts';

/** No frame of a call starts with these, so a gateway that is taken for a hub refuses them. */
const Kind = { cell: 16, directory: 17 } as const;
const KEY_BYTES = 32;
/** A directory's tag is its SHA-256 hash. */
const TAG_BYTES = 32;
/** The most that a slice needs besides its bytes. */
export const SLICE_OVERHEAD = 1 + TAG_BYTES + 3 * 4;

/** Holds a gateway's default cell each way, with a little to spare. */
export const DEFAULT_HUB_CELL: CellShape = {
  up: DEFAULT_CELL.up + 128,
  down: DEFAULT_CELL.down + 64,
  tickMs: DEFAULT_CELL.tickMs,
};

/** What a client asks of a hub. `gatewayKey` is base64url, as in an address. */
export type HubRequest =
  | { readonly kind: 'cell'; readonly gatewayKey: string; readonly cell: Uint8Array }
  | { readonly kind: 'directory'; readonly gatewayKey: string; readonly offset: number };

/** Part of a gateway's signed directory. */
export interface DirectorySlice {
  readonly kind: 'directory';
  /** Of the whole, in base64url. */
  readonly tag: string;
  readonly length: number;
  /** How long calls under it must still wait, if the hub knows. */
  readonly waitMs: number | undefined;
  readonly offset: number;
  readonly bytes: Uint8Array;
}

export type HubReply =
  { readonly kind: 'cell'; readonly cell: Uint8Array } | DirectorySlice | ({ readonly kind: 'refusal' } & Cause);

const bytesOf = (text: string): Uint8Array => Buffer.from(text, 'base64url');

export function encodeHubRequest(request: HubRequest): Uint8Array {
  const rest = request.kind === 'cell' ? request.cell : encodeVarint(request.offset);
  return concat([Uint8Array.of(Kind[request.kind]), bytesOf(request.gatewayKey), rest]);
}

/** Throws `MALFORMED`. */
export function decodeHubRequest(bytes: Uint8Array): HubRequest {
  const reader = new Reader(bytes);
  const kind = reader.u8();
  if (kind !== Kind.cell && kind !== Kind.directory) {
    throw new TacetError('MALFORMED', 'This is a hub, which has no agents. Give its address as --via.');
  }
  const gatewayKey = base64url(reader.bytes(KEY_BYTES));
  if (kind === Kind.cell) return { kind: 'cell', gatewayKey, cell: reader.rest() };
  return { kind: 'directory', gatewayKey, offset: reader.varint() };
}

/** A refusal's message is cut to fit `capacity`. The rest is the hub's to fit. */
export function encodeHubReply(reply: HubReply, capacity: number): Uint8Array {
  if (reply.kind === 'refusal') return encodeReplyFrame(refusal(reply), capacity);
  if (reply.kind === 'cell') return concat([Uint8Array.of(Kind.cell), reply.cell]);
  const { tag, length, waitMs, offset, bytes } = reply;
  const numbers = [length, waitMs === undefined ? 0 : waitMs + 1, offset].map((each) => encodeVarint(each));
  return concat([Uint8Array.of(Kind.directory), bytesOf(tag), ...numbers, bytes]);
}

/** Nothing for an empty frame, which says that no answer was ready. Throws `MALFORMED`. */
export function decodeHubReply(bytes: Uint8Array): HubReply | undefined {
  if (bytes.length === 0) return undefined;
  const reader = new Reader(bytes);
  const kind = reader.u8();
  if (kind === Kind.cell) return { kind: 'cell', cell: reader.rest() };
  if (kind === Kind.directory) {
    const tag = base64url(reader.bytes(TAG_BYTES));
    const [length, wait, offset] = [reader.varint(), reader.varint(), reader.varint()];
    return { kind: 'directory', tag, length, waitMs: wait === 0 ? undefined : wait - 1, offset, bytes: reader.rest() };
  }
  const frame = decodeReplyFrame(bytes);
  if (frame?.kind !== 'error') throw new TacetError('MALFORMED', "The hub's reply is of an unknown kind.");
  return { kind: 'refusal', code: frame.code, message: frame.message };
}

/** The largest cells of a gateway that a hub's cells hold. */
export function roomIn(hub: CellShape & { readonly kemId?: number }): Pick<CellShape, 'up' | 'down'> {
  return { up: cellCapacity('up', hub.up, hub.kemId) - 1 - KEY_BYTES, down: cellCapacity('down', hub.down) - 1 };
}
