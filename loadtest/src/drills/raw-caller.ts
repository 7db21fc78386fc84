import { randomUUID } from 'node:crypto';
import { type CallReply, type Link, openLink } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import { readBody } from '@tacet/runtime/net';
import { CLAIM_HEADER, type JsonObject, newClaim, parseResponse, RpcError, requestOf } from '@tacet/shared/a2a';
import { parseAddress } from '@tacet/shared/directory';
import type { Defer, Deployment } from './deployment.ts';
import type { Order } from './tally.ts';

/** Calls wait for a minute and more while retired keys are replaced. */
export const CALL_TIMEOUT_MS = 150_000;

/** The text of a message is what the agent is to note in its journal, and then do. */
export function paramsOf(order: Order, configuration: JsonObject = {}): JsonObject {
  const parts = [{ text: JSON.stringify(order) }];
  return { message: { messageId: randomUUID(), role: 'ROLE_USER', parts }, configuration };
}

export interface RawCall {
  readonly order: Order;
  readonly stream?: boolean;
  /** A second part of the message, as JSON text. */
  readonly part?: string;
  /** In place of a new token. */
  readonly credential?: Uint8Array | undefined;
  readonly profile?: 'cover' | 'interactive';
  readonly signal: AbortSignal;
}

/** Drives links by hand, to do what the library would not: offer a token twice, or leave an answer unread. */
export interface RawCaller {
  readonly link: Link;
  token(): Promise<Uint8Array | undefined>;
  call(call: RawCall): Promise<CallReply>;
}

export async function openRawCaller(
  data: string,
  { addresses, account }: Deployment,
  defer: Defer,
): Promise<RawCaller> {
  const { relay, gatewayKey, agent } = parseAddress(addresses.plain);
  const open = async (profile: 'cover' | 'interactive'): Promise<Link> => {
    const link = await openLink({ relays: [relay], gatewayKey, profile });
    defer(() => link.destroy());
    return link;
  };
  const links = { interactive: await open('interactive'), cover: await open('cover') };
  const wallet = await openWallet(links.interactive, { data, gatewayKey, account });
  defer(() => wallet.close());
  const token = (): Promise<Uint8Array | undefined> =>
    wallet.take(agent, 'SendMessage', AbortSignal.timeout(CALL_TIMEOUT_MS));
  return {
    link: links.interactive,
    token,
    async call({ order, stream, part, credential, profile = 'interactive', signal }): Promise<CallReply> {
      const operation = stream ? 'SendStreamingMessage' : 'SendMessage';
      const text = JSON.stringify(requestOf(1, operation, paramsOf(order)));
      return links[profile].call({
        agent,
        operation,
        credential: credential ?? (await token()),
        method: 'POST',
        path: '/',
        headers: [[CLAIM_HEADER, newClaim()]],
        // Spliced in as text, so that the drill's own thread is not held up by a large part.
        body: Buffer.from(part ? text.replace('}]}', () => `},${part}]}`) : text),
        expect: stream ? 'stream' : 'reply',
        signal,
      });
    },
  };
}

/** Reads a short answer, and throws it if it is an error. */
export async function resultOf(reply: Promise<CallReply>): Promise<void> {
  const response = await parseResponse(await readBody((await reply).body, 64 * 1024));
  if ('error' in response) throw new RpcError(response.error);
}
