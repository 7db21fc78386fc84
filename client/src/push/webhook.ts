import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs } from '@tacet/runtime/limits';
import { connectOption, isLoopback, trustFor } from '@tacet/runtime/net';
import { a2aError, type JsonObject } from '@tacet/shared/a2a';
import type { Webhook } from '../ledger/index.ts';
import type { Warn } from '../settings.ts';
import { INBOX } from './inbox.ts';

const TIMEOUT_MS = 15_000;
const MAX_CHARS = 16 * 1024;
/** Statuses that blame the event itself. Trying for ever would hold up all the events behind it. */
const REJECTIONS = [400, 410, 413, 415, 422];
const TRIES_WHEN_REJECTED = 4;

/** The part of a normalised push config that stays with the caller. Refuses one that could never be delivered to. */
export function webhookOf({ url = '', token, authentication }: JsonObject): Webhook {
  const webhook = { url, ...(token ? { token } : {}), ...(authentication ? { authentication } : {}) } as Webhook;
  const parsed = URL.canParse(webhook.url) ? new URL(webhook.url) : undefined;
  if (url !== INBOX && (!parsed || !/^https?:$/.test(parsed.protocol) || parsed.username || parsed.password)) {
    throw a2aError('INVALID_PARAMS', 'A webhook needs an http(s) url, with any credentials in "authentication".');
  }
  if (Object.values(headersOf(webhook)).some((value) => /[^\t\x20-\x7e]/.test(value))) {
    throw a2aError(
      'INVALID_PARAMS',
      "A webhook's token and credentials go in headers, so they must be printable ASCII.",
    );
  }
  if (JSON.stringify(webhook).length > MAX_CHARS) {
    throw a2aError('INVALID_PARAMS', `A webhook's url and credentials may take at most ${MAX_CHARS} characters.`);
  }
  return webhook;
}

function headersOf({ token, authentication: { scheme, credentials } = {} }: Webhook): Record<string, string> {
  return {
    // The Go SDK reads the second spelling, and the others the first.
    ...(token && { 'x-a2a-notification-token': token, 'a2a-notification-token': token }),
    ...(scheme && credentials && { authorization: `${scheme} ${credentials}` }),
  };
}

/**
 * Posts one event, again and again until the webhook takes it, or keeps rejecting it and `setAside` has kept it.
 * No redirect is followed.
 */
export async function postToWebhook(
  webhook: Webhook,
  { body, contentType }: { body: string; contentType: string },
  signal: AbortSignal,
  warn: Warn,
  setAside: (status: number) => Promise<boolean>,
): Promise<void> {
  const { Client, request } = await import('undici');
  const url = new URL(webhook.url);
  const headers = { ...headersOf(webhook), 'content-type': contentType };
  const post = async (): Promise<number> => {
    const timeouts = { headersTimeout: TIMEOUT_MS, bodyTimeout: TIMEOUT_MS };
    // A proxy hides nothing from a webhook on this machine, and would be shown each event and its time.
    const connect = isLoopback(url.hostname) ? trustFor(url) : connectOption(url);
    const dispatcher = new Client(url.origin, { connect, ...timeouts });
    try {
      const response = await request(url, { method: 'POST', headers, body, signal, dispatcher });
      await response.body.dump();
      return response.statusCode;
    } finally {
      await dispatcher.destroy();
    }
  };
  for (let failures = 0; ; failures++) {
    const status = await post().catch(() => 0);
    if (status >= 200 && status < 300) return;
    signal.throwIfAborted();
    if (REJECTIONS.includes(status) && failures + 1 >= TRIES_WHEN_REJECTED && (await setAside(status))) {
      warn(`A webhook kept refusing an event with status ${status}. \`tacet undelivered\` prints it.`);
      return;
    }
    warn(`A webhook ${status ? `answered ${status}` : 'cannot be reached'}. Its events wait while it is tried again.`);
    await sleep(backoffMs(failures), undefined, { signal });
  }
}
