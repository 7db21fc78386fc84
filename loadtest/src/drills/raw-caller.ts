import { randomUUID } from 'node:crypto';
import { type CallReply, type CallRequest, type Link, openLink } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import { readBody } from '@tacet/runtime/net';
import { workerUrl } from '@tacet/runtime/threads';
import { CLAIM_HEADER, type JsonObject, newClaim, parseResponse, RpcError, requestOf } from '@tacet/shared/a2a';
import { parseAddress } from '@tacet/shared/directory';
import type { Rig } from '../rig/index.ts';
import type { Thread } from '../rig/threads.ts';
import type { DrillFleet } from './fleet.ts';
import type { Instruction } from './tally.ts';

const AGENT = 'plain';
/** Calls wait for a minute and more while retired keys are replaced. */
export const CALL_TIMEOUT_MS = 150_000;

/** The text of a message is what the agent is to note in its journal, and then do. */
export function paramsOf(order: Instruction, configuration: JsonObject = {}): JsonObject {
  const parts = [{ text: JSON.stringify(order) }];
  return { message: { messageId: randomUUID(), role: 'ROLE_USER', parts }, configuration };
}

export interface RawCall {
  readonly order: Instruction;
  readonly stream?: boolean;
  /** A second part of the message, as JSON text. */
  readonly part?: string;
  /** In place of a new token. */
  readonly credential?: Uint8Array | undefined;
  readonly profile?: 'cover' | 'interactive';
  readonly signal: AbortSignal;
}

/** Another client, on a thread of its own. */
export interface Bystander {
  open(address: string): Promise<void>;
  /** Makes a small call, and resolves to the milliseconds that it took. */
  time(order: Instruction, credential: Uint8Array | undefined): Promise<number>;
}

/** Drives links by hand, to do what the library would not: offer a token twice, or leave an answer unread. */
export interface RawCaller {
  readonly link: Link;
  readonly coverLink: Link;
  readonly bystander: Thread<Bystander>;
  token(): Promise<Uint8Array | undefined>;
  call(call: RawCall): Promise<CallReply>;
}

export async function openRawCaller(data: string, { addresses, account }: DrillFleet, rig: Rig): Promise<RawCaller> {
  const { relay, gatewayKey } = parseAddress(addresses.plain);
  const open = async (profile: 'cover' | 'interactive'): Promise<Link> => {
    const link = await openLink({ relays: [relay], gatewayKey, profile, rate: profile === 'cover' ? 1 : 3 });
    rig.defer(() => link.destroy());
    return link;
  };
  const links = { interactive: await open('interactive'), cover: await open('cover') };
  const wallet = await openWallet(links.interactive, { data, gatewayKey, account });
  rig.defer(() => wallet.close());
  const token = (): Promise<Uint8Array | undefined> =>
    wallet.take(AGENT, 'SendMessage', AbortSignal.timeout(CALL_TIMEOUT_MS));
  const bystander = rig.thread<Bystander>(workerUrl('./bystander.worker', import.meta.url));
  await bystander.call('open', addresses.plain);
  return {
    link: links.interactive,
    coverLink: links.cover,
    bystander,
    token,
    call: async (call) =>
      links[call.profile ?? 'interactive'].call(
        requestFor({ ...call, credential: call.credential ?? (await token()) }),
      ),
  };
}

export function requestFor({ order, stream, part, credential, signal }: RawCall): CallRequest {
  const operation = stream ? 'SendStreamingMessage' : 'SendMessage';
  const text = JSON.stringify(requestOf(1, operation, paramsOf(order)));
  return {
    agent: AGENT,
    operation,
    credential,
    method: 'POST',
    path: '/',
    headers: [[CLAIM_HEADER, newClaim()]],
    // Spliced in as text, which costs the drill far less than building a large part and encoding it.
    body: Buffer.from(part ? text.replace('}]}', () => `},${part}]}`) : text),
    expect: stream ? 'stream' : 'reply',
    signal,
  };
}

/** Reads a short answer, and throws it if it is an error. */
export async function resultOf(reply: Promise<CallReply>): Promise<void> {
  const response = await parseResponse(await readBody((await reply).body, 64 * 1024));
  if ('error' in response) throw new RpcError(response.error);
}
