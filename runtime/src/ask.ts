import { messageOf, TacetError } from '@tacet/shared/errors';
import { Agent, request } from 'undici';
import { connectOption, readBody, trustFor } from './net/index.ts';

const TIMEOUT_MS = 10_000;
const MAX_BYTES = 16 * 2 ** 20;

interface Question {
  /** Who is asked, as in "The witness". */
  readonly who: string;
  /** Makes it a POST. */
  readonly post?: { readonly type: string; readonly body: string | Uint8Array };
  readonly maxBytes?: number;
  readonly signal?: AbortSignal;
}

/** One request to an outside party, bounded in time and size. Redirects are not followed. */
export async function ask(
  url: URL,
  { who, post, maxBytes = MAX_BYTES, signal }: Question,
): Promise<{ status: number; body: Buffer; gzipped: boolean }> {
  const dispatcher = new Agent({ connect: connectOption(url, trustFor(url, {})) });
  const stop = (): void => void dispatcher.destroy().catch(() => {});
  const timer = setTimeout(stop, TIMEOUT_MS);
  signal?.addEventListener('abort', stop);
  try {
    signal?.throwIfAborted();
    const sending = post && { method: 'POST', headers: { 'content-type': post.type }, body: post.body };
    const { statusCode, headers, body } = await request(url, { ...sending, dispatcher });
    const gzipped = headers['content-encoding'] === 'gzip';
    return { status: statusCode, body: await readBody(body, maxBytes), gzipped };
  } catch (cause) {
    const why = dispatcher.destroyed ? 'It took too long.' : messageOf(cause);
    throw new TacetError('PEER_UNREACHABLE', `${who} at ${url.host} did not answer. ${why}`, { cause });
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', stop);
    stop();
  }
}
